"""The queue's rules. They read and change rows through a `Transaction`, and hold no SQL text."""
