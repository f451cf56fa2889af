import pytest
from azure.servicebus._pyamqp.aio import _cbs_async

from bridge.localbus.protocol.permissions import Permissions


@pytest.fixture
def tokens(monkeypatch):
    """Those that the bus has been sent."""
    sent = []
    monkeypatch.setattr(Permissions, "put_token", lambda _, token: sent.append(token))
    return sent


@pytest.fixture
def make_token_due(monkeypatch):
    """Each call makes the SDK refresh its token once."""
    due = []
    monkeypatch.setattr(
        _cbs_async, "check_expiration_and_refresh_status", lambda *_: (False, bool(due and due.pop()))
    )
    return lambda: due.append(True)
