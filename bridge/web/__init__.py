"""The operator's web page: its files and the data it reads. Its actions are plain `/v1` calls."""
