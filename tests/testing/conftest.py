import pytest

from bridge.jobs.declaring.hooks import declared_hooks


@pytest.fixture(autouse=True)
def _no_hooks_of_other_tests(monkeypatch):
    for name in vars(declared_hooks):
        monkeypatch.setitem(vars(declared_hooks), name, [])
