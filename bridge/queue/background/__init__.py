"""What the service does by itself, with no request."""
