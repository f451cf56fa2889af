"""What a job can know and do while it runs."""
