import json
import logging
from dataclasses import dataclass

import pytest
import structlog
from typer.testing import CliRunner

from bridge import BridgeError
from bridge.cli.main import app


@dataclass
class Ran:
    stdout: str
    stderr: str
    error: str  # what `sbridge` prints as it exits 1

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def cli(bridge, monkeypatch):
    """Runs a command with the settings of `bridge`. Keywords override them."""

    def run(*arguments, fails=False, **settings):
        with monkeypatch.context() as patch:
            for name, value in (bridge.settings | settings).items():
                patch.setenv(name, str(value))
            result = CliRunner().invoke(app, [str(word) for word in arguments])
        if result.exception and not isinstance(result.exception, BridgeError):
            raise AssertionError(result.output) from result.exception
        assert bool(result.exception) == fails, f"{result.output}{result.exception}"
        return Ran(result.stdout, result.stderr, str(result.exception or ""))

    # A replica in this process would log into the command's output.
    usual = structlog.get_config()["wrapper_class"]
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    yield run
    structlog.configure(wrapper_class=usual)
