"""Sends the messages that jobs publish."""
