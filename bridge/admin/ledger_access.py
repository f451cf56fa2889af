"""Opens a route's ledger for a command or the page, without creating or migrating it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from bridge.db.engine import parse_url
from bridge.drain.ledger.store import Ledger
from bridge.drain.settings import BridgeSettings


def ledger_file(settings: BridgeSettings) -> Path | None:
    url = parse_url(settings.database_url)
    return Path(str(url.database)) if url.drivername == "sqlite" else None


def ledger_name(settings: BridgeSettings) -> str:
    """A name that is safe to print, because it holds no user or password."""
    return str(ledger_file(settings) or f"PostgreSQL database {parse_url(settings.database_url).database}")


def unused_ledger_warning(settings: BridgeSettings) -> str:
    return (
        f"no bridge on {settings.scope} has used this ledger ({ledger_name(settings)}); "
        "if one runs elsewhere, run this there or set BRIDGE_DATABASE_URL to its database"
    )


@asynccontextmanager
async def existing_ledger(settings: BridgeSettings) -> AsyncIterator[Ledger | None]:
    """Yields None if no ledger exists. It never migrates one, and raises OlderLedger instead."""
    file = ledger_file(settings)
    if file and not file.exists():  # opening it would create it
        yield None
    else:
        with closing(Ledger(settings.database_url, settings.scope, migrates=False)) as ledger:
            yield ledger if await ledger.exists() else None


async def has_ledger(settings: BridgeSettings) -> bool:
    """Raises OlderLedger for one that must be migrated."""
    async with existing_ledger(settings) as ledger:
        return ledger is not None
