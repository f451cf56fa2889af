"""The target is the HTTP service at `BRIDGE_TARGET_URL`, to which the bridge POSTs."""
