"""Looks for messages that were just sent, since the broker accepts those that it drops as duplicates."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import Connection

from bridge.admin.bridge_state import read_bridge_state
from bridge.admin.ledger_access import existing_ledger, unused_ledger_warning
from bridge.admin.request_history import find_requests
from bridge.drain.bus.client import Bus
from bridge.drain.bus.peeker import PARTITIONS_HIDE, Peeker
from bridge.drain.domain.message import as_id
from bridge.drain.domain.request import shown
from bridge.drain.domain.verdict import Outcome
from bridge.drain.ledger.store import Ledger
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError

_MOST_OTHERS_PEEKED = 10_000
_IDS_PER_QUERY = 200
_REQUESTS_PER_ID = 100


@dataclass
class MissingMessages:
    ids: set[str]
    doubts: list[str] = field(default_factory=list)  # why they may have arrived all the same


async def find_missing(settings: BridgeSettings, ids: Collection[str], sent_at: float) -> MissingMessages:
    """Returns those that are not waiting, were never accepted, and have had no verdict since `sent_at`.

    `sent_at` is a value of `time.monotonic()`.
    """
    async with Bus(settings) as bus:
        missing = await _look(bus, settings, set(ids), sent_at)
        if missing.ids and not missing.doubts:  # a topic takes a moment to copy a message to a subscription
            await asyncio.sleep(bus.timings.bus_silence)
            missing = await _look(bus, settings, missing.ids, sent_at)
    return missing


async def _look(bus: Bus, settings: BridgeSettings, ids: set[str], sent_at: float) -> MissingMessages:
    """The bus comes first, because a message leaves it only after its verdict is in the ledger."""
    missing = MissingMessages(ids)
    for search in (partial(_search_bus, bus), partial(_search_ledger, settings, sent_at)):
        try:
            if missing.ids and (doubt := await search(missing.ids)):
                missing.doubts.append(doubt)
        except BridgeError as error:
            missing.doubts.append(str(error))
    return missing


async def _search_bus(bus: Bus, ids: set[str]) -> str | None:
    """Removes from `ids` those that wait. Returns why others may wait too."""
    left = len(ids) + _MOST_OTHERS_PEEKED
    async with Peeker(bus) as peeker:
        async for message in peeker.messages():
            own = message.raw_amqp_message.properties
            ids.discard(shown(as_id(own and own.message_id)))
            left -= 1
            if not (ids and left):
                return "the backlog is too long to search" if ids else None
    return PARTITIONS_HIDE if peeker.partitioned else None


async def _search_ledger(settings: BridgeSettings, sent_at: float, ids: set[str]) -> str | None:
    """Removes from `ids` those that the bridge has handled. Returns why it may have handled others too."""
    async with existing_ledger(settings) as ledger:
        state = await read_bridge_state(ledger)
        if not (ledger and state.known):
            return unused_ledger_warning(settings)
        since = ledger.now() - (time.monotonic() - sent_at)  # by the ledger's clock
        wanted = list(ids)
        for at in range(0, len(wanted), _IDS_PER_QUERY):
            ids -= await ledger.read(partial(_handled, ledger, wanted[at : at + _IDS_PER_QUERY], since))
    return None


def _handled(ledger: Ledger, ids: list[str], since: float, connection: Connection) -> set[str]:
    requests = find_requests(connection, ledger.scope, ids, ledger.now(), len(ids) * _REQUESTS_PER_ID)
    return {
        step.message_id
        for request in requests
        for step in request.steps
        if step.message_id
        and (step.at.timestamp() >= since or step.outcome in (Outcome.ACCEPTED, Outcome.DUPLICATE))
    }
