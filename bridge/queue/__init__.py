"""The job queue. `server.py` starts it, and a request goes from `api/` to `domain/` to `storage/`."""
