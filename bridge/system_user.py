"""Who runs a command, for the audit trail."""

import getpass
import socket


def system_user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "unnamed"
    return f"{user}@{socket.gethostname()}"
