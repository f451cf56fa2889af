"""`@job` and the hooks, and how the queue and workers load them from a user's module."""
