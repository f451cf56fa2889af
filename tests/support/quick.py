"""`pytest --quick`, which skips a test as it looks for a program, starts a process or listens on a port."""

import platform
import shutil
import socket
import subprocess

import pytest


def skip_processes_and_servers(patch):
    platform.platform()  # the Azure SDK calls it, and its first call runs `uname`
    for owner, name in ((shutil, "which"), (subprocess.Popen, "_execute_child"), (socket.socket, "listen")):
        patch.setattr(owner, name, lambda *_, **__: pytest.skip("it needs a process or a server"))
