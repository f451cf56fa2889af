"""Starts the processes that run the user's code, for a worker and for the queue's checks."""
