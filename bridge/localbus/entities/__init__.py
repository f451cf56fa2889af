"""Queues, topics and subscriptions, and the messages in them. Nothing here does I/O."""
