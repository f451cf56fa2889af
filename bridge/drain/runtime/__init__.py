"""A replica, which is one running bridge: its route, heartbeat, monitoring and shutdown."""
