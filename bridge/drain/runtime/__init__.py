"""A replica, which is one running bridge: its routes, heartbeats, monitoring and shutdown."""
