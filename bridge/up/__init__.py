"""Runs the bridge, the queue and a worker together, for `sbridge up` and `sbridge demo`."""
