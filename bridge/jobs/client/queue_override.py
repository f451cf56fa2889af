"""Lets `bridge.testing` take the queue's place for every client in the process, whenever it was built."""

from typing import NamedTuple

from bridge.jobs.client.client_io import ClientIo
from bridge.jobs.client.connection import QueueConnection


class QueueOverride(NamedTuple):
    connection: QueueConnection  # a new client takes this, and reads no settings
    in_place_of: dict[type[ClientIo], ClientIo]  # by the class of a client's own


active: QueueOverride | None = None
