"""Serves AMQP clients: their connections, channels, links and management requests."""
