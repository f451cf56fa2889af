"""A running bridge whose ledger is deleted."""

import shutil

from tests.support.bridge import message
from tests.support.waiting import until


def test_messages_wait_on_the_bus_until_a_restart(bridge, bus, target, tmp_path):
    bridge.settings["BRIDGE_DATABASE_URL"] = f"sqlite:///{tmp_path}/data/ledger.db"
    bus.send(message("before"))
    replica = bridge.start()
    until(lambda: bus.counts().completed == 1)
    assert {file.stat().st_mode & 0o777 for file in (tmp_path / "data").iterdir()} == {0o600}

    shutil.rmtree(tmp_path / "data")
    bus.send(*map(message, range(5)))
    assert "deleted or replaced" in until(lambda: replica.route.intake.ledger_error)
    replica.stop()
    assert (bus.counts().completed, bus.dead(), target.posted()) == (1, [], ["before"])

    bridge.start()
    until(lambda: bus.counts().completed == 6)
