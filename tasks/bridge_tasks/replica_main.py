"""A replica for `install`. It prints a line once it has started. Each line on stdin is a tick."""

import os
import signal
import sys

from bridge.errors import BridgeError
from bridge.logs import configure_logs
from bridge.parent_death import signal_when_parent_dies
from bridge.settings import export_env_file
from bridge_tasks.replica import ProcessReplica


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal_when_parent_dies(signal.SIGTERM)
    try:
        export_env_file()
        configure_logs()
    except BridgeError as error:
        sys.exit(f"error: {error}")
    with ProcessReplica(shares_beat=True) as replica:
        os.write(sys.stdout.fileno(), b"started\n")
        for line in sys.stdin:
            replica.tick(float(line))


if __name__ == "__main__":
    main()
