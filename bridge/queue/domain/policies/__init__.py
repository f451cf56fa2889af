"""Coalescing applies when a job is submitted, concurrency when it is due, and rates when it is claimed."""
