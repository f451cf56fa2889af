"""How operators' commands find the queue."""

from bridge.jobs.client.clients import Client
from bridge.jobs.client.connection import QueueConnection
from bridge.settings import read_environment
from bridge.up_file import with_up_settings


def operator_client() -> Client:
    """With no retries, because an operator wants to know at once that the queue is down."""
    return Client(None if read_environment().get("QUEUE_URL") else _queue_of_up(), patience=0)


def known_queue() -> QueueConnection | None:
    """None unless QUEUE_URL or a running `sbridge up` names one, since the bridge can be used without."""
    url = read_environment().get("QUEUE_URL") or _queue_of_up()
    return QueueConnection.load(QUEUE_URL=url) if url else None


def _queue_of_up() -> str | None:
    """The address of the queue that `sbridge up` runs in this folder, whose port may not be the usual one."""
    target: str | None = with_up_settings({}).get("BRIDGE_TARGET_URL")
    return target and target.removesuffix("/v1/jobs")
