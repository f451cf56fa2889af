"""The process that calls the queue, and starts, watches and stops the child processes."""
