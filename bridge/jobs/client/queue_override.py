"""Lets `bridge.testing` take the queue's place for every client in the process, whenever it was built."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bridge.jobs.client.client_io import ClientIo
from bridge.jobs.client.connection import QueueConnection


class QueueOverride(NamedTuple):
    connection: QueueConnection  # a new client takes this, and reads no settings
    in_place_of: dict[type[ClientIo], ClientIo]  # by the class of a client's own
    watch_outbox: Callable[..., Any]  # is told of each outbox that is written to


active: QueueOverride | None = None
