"""Loads the routes for `sbridge up`, so that it can refuse a bad setting before it starts anything."""

import json
import subprocess
import sys
from typing import TYPE_CHECKING

from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.drain.settings import Destination, Routes


def load(settings: dict[str, str]) -> tuple["Routes", list["Destination"]]:
    from bridge.drain.settings import load_destinations, load_routes

    return load_routes(None, mask_args=False, **settings), load_destinations(None, **settings)


def check_apart(settings: dict[str, str]) -> None:
    """In a process of its own, or this one would keep the Azure SDK and SQLAlchemy in memory."""
    command = [sys.executable, "-P", "-m", __name__]
    child = subprocess.run(command, input=json.dumps(settings).encode(), stdout=subprocess.PIPE)
    if child.stdout:
        raise BridgeError(json.loads(child.stdout))


if __name__ == "__main__":
    try:
        load(json.load(sys.stdin))
    except BridgeError as error:
        json.dump(str(error), sys.stdout)
