"""`sbridge work`: one supervisor, which talks to the queue, and child processes, which run the jobs.

The supervisor runs none of the user's code, so no job can hold up a renewal, a timeout or a report.
"""
