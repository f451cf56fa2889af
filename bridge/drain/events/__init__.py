"""Status events, which tell producers what became of their requests."""
