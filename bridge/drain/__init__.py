"""The bridge. It receives messages, POSTs each to the target once, and settles them. Start in `pipeline`."""
