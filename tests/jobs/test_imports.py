"""What a producer's process loads, and what works where POSIX is missing."""

import subprocess
import sys

import pytest

import bridge
from bridge.cli.main import main

# These are not on Windows. An import of a module that is None fails.
PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios", "uvloop"]))
import bridge
bridge.Client(), bridge.AsyncClient()
print(*sys.modules)
import bridge.cli.main
"""
HEAVY = {
    *("aiohttp", "alembic", "azure", "celery", "django", "fastapi", "grpc", "prometheus_client", "psycopg"),
    *("sqlalchemy", "typer", "uvicorn", "watchfiles", "opentelemetry.exporter", "opentelemetry.sdk"),
    *("bridge.db", "bridge.drain", "bridge.localbus", "bridge.queue", "bridge.up", "bridge.worker"),
}


def test_the_clients_load_nothing_heavy_or_only_for_posix():
    loaded = set(subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split())
    assert "bridge.jobs.client" in loaded and loaded & HEAVY == set()


@pytest.mark.parametrize(
    ("program", "unused"),
    [
        ("from bridge import job", {"asyncio", "httpx", "bridge.jobs.wire", "bridge.settings"}),
        ("import bridge.cli.main", {"httpx", "pydantic", "structlog"}),
        ("import bridge.up.launch", {"azure", "sqlalchemy", "watchfiles", "bridge.localbus"}),
    ],
)
def test_a_program_loads_only_what_it_uses(program, unused):
    loaded = subprocess.check_output([sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"])
    assert b"bridge" in loaded.split() and unused.isdisjoint(loaded.decode().split())


def test_every_public_name_can_be_imported():
    assert all(getattr(bridge, name).__name__ == name for name in bridge.__all__)
    assert set(bridge.__all__) <= set(dir(bridge)) and not hasattr(bridge, "jobb")


@pytest.mark.parametrize("command", ["up", "queue", "work"])
def test_a_command_that_needs_posix_says_so_on_windows(command, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=f"{command}` needs Linux or macOS"):
        patch.setattr(sys, "platform", "win32")
        patch.setattr(sys, "argv", ["sbridge", command])
        main()
