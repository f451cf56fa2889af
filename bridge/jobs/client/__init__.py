"""The Python clients of the queue."""
