"""Records in the ledger what operators do to a route, and reads that back."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from typing import Any

import structlog
from sqlalchemy import Connection, Select, func, insert, select, update

from bridge import audit
from bridge.admin.dead_letters.sweep import Removal
from bridge.admin.ledger_access import existing_ledger, has_ledger
from bridge.admin.message_summary import MessageSummary
from bridge.db.database import DatabaseUnavailable
from bridge.drain.ledger import schema
from bridge.drain.ledger.store import Ledger
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError

Entry = dict[str, Any]  # the fields of an `audit.Action`, with its time in seconds

PURGE = "purge"

log = structlog.get_logger()

_FIELDS = schema.audit.c[tuple(audit.Action.model_fields)]


@dataclass
class Outcome:
    ledger: Ledger
    count: int | None = None
    ids: set[str] = field(default_factory=set)  # by which its messages are looked for


@asynccontextmanager
async def audited(
    settings: BridgeSettings,
    who: str,
    action: str,
    what: str = "",
    filters: str | None = None,
    *,
    migrates: bool = False,
) -> AsyncIterator[Outcome]:
    """The action does not start unless it is on record. It creates the ledger if there is none.

    It refuses an older ledger, unless it `migrates`.
    """
    route = f"route {settings.route_name or settings.entity}"
    entry = audit.new_entry(audit.Operator(who), action, f"{what} of {route}" if what else route, filters)
    with closing(Ledger(settings.database_url, settings.scope)) as ledger:
        row = insert(schema.audit).values(**entry, scope=ledger.scope)
        try:
            if not migrates:
                await has_ledger(settings)
            await ledger.write(lambda c: c.execute(row.values(at=round(ledger.now(), 6))).rowcount)
        except DatabaseUnavailable as error:
            raise BridgeError(f"the {action} needs the ledger for its audit trail: {error}") from None
        try:
            yield (outcome := Outcome(ledger))
        finally:
            log.info("operator_action", **audit.for_the_log(entry), count=outcome.count)
            try:
                await ledger.write(lambda connection: _add_outcome(connection, str(entry["id"]), outcome))
            except DatabaseUnavailable as error:
                log.error("audit_count_lost", id=entry["id"], cause=str(error))


@asynccontextmanager
async def audited_removal(
    settings: BridgeSettings, action: str, letters: Sequence[MessageSummary], removal: Removal
) -> AsyncIterator[None]:
    """For the replay or the purge of these `letters`. Only a replay may migrate an older ledger."""
    what, removal.action, migrates = f"{len(letters):,} dead letter(s)", action, action != PURGE
    async with audited(settings, removal.who, action, what, removal.filters, migrates=migrates) as outcome:
        try:
            yield
        finally:
            gone = [each for each in letters if each.sequence_number in removal.numbers]
            outcome.count = len(gone)
            outcome.ids = {name for each in gone for name in (each.message_id, each.correlation_id) if name}


def _add_outcome(connection: Connection, entry_id: str, outcome: Outcome) -> None:
    connection.execute(update(schema.audit).where(schema.audit.c.id == entry_id).values(count=outcome.count))
    if outcome.ids:
        connection.execute(
            insert(schema.audited_messages), [{"name": each, "id": entry_id} for each in outcome.ids]
        )


async def latest_actions(settings: BridgeSettings, most: int, before: float | None = None) -> list[Entry]:
    """Of every route that shares the ledger, newest first."""
    query = select(*_FIELDS).where(schema.audit.c.at < (before or audit.END_OF_TIME))
    try:
        async with existing_ledger(settings) as ledger:
            return await ledger.read(lambda connection: _entries(connection, query, most)) if ledger else []
    except BridgeError as error:
        raise BridgeError(f"BRIDGE_DATABASE_URL: {error}") from None


async def count_removals(settings: BridgeSettings) -> int | None:
    """It changes whenever an operator has removed dead letters of the route. None if that is unknown."""
    query = select(func.sum(schema.audit.c["count"])).where(schema.audit.c.scope == settings.scope)
    try:
        async with existing_ledger(settings) as ledger:
            return int((ledger and await ledger.read(lambda connection: connection.scalar(query))) or 0)
    except BridgeError:
        return None


def actions_on(connection: Connection, scope: str, ids: Collection[str], most: int) -> list[Entry]:
    """Newest first, once for each of the `ids` that it touched, which is its `name`."""
    linked = schema.audited_messages
    query = select(*_FIELDS, linked.c.name).join_from(linked, schema.audit)
    return _entries(connection, query.where(linked.c.name.in_(ids), schema.audit.c.scope == scope), most)


def _entries(connection: Connection, query: Select[Any], most: int) -> list[Entry]:
    return [
        dict(row)
        for row in connection.execute(query.order_by(schema.audit.c.at.desc()).limit(most)).mappings()
    ]
