"""What one attempt runs through, and the hooks of a process. `bridge.testing` runs the same code."""
