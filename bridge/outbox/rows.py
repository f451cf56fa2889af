"""An outbox as `sbridge relay` reads it, in SQL that any database of SQLAlchemy's takes."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import Field
from sqlalchemy import Connection, Engine, MetaData, bindparam, create_engine, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from bridge.db.engine import parse_url
from bridge.extras import require_extra
from bridge.jobs.client.relay import database_failure
from bridge.outbox.table import Outbox
from bridge.settings import Settings, SettingsError

# A driver that blocks, for a URL that names an async one or none.
_DRIVERS = {"sqlite": "sqlite", "mysql": "mysql+pymysql", "mariadb": "mariadb+pymysql"}


class RelaySettings(Settings):
    database_url: str | None = Field(None, alias="BRIDGE_RELAY_DATABASE_URL", repr=False)
    """For `sbridge relay`: SQLAlchemy's URL of the app's own database. `--database-url` overrides it."""


class SqlAlchemyRows:
    def __init__(self, engine: Engine, schema: str | None = None) -> None:
        self._engine, self._table = engine, Outbox(MetaData(schema)).table

    def due(self, now: int, most: int) -> Sequence[tuple[str, int]]:
        row = self._table.c
        query = select(row.id, row.size).where(row.retry_at <= now).order_by(row.retry_at, row.id).limit(most)
        with self._transaction() as connection:
            return [(row_id, size) for row_id, size in connection.execute(query)]

    def requests(self, ids: Collection[str]) -> Mapping[str, str]:
        query = select(self._table.c.id, self._table.c.request).where(self._table.c.id.in_(ids))
        with self._transaction() as connection:
            return {row.id: row.request for row in connection.execute(query)}

    def settle(self, accepted: Sequence[str], refused: Mapping[str, str], retry_at: int) -> None:
        named = self._table.c.id == bindparam("row")
        with self._transaction() as connection:
            if accepted:
                connection.execute(self._table.delete().where(named), [{"row": each} for each in accepted])
            if refused:
                causes = [
                    {"row": row, "error": cause, "retry_at": retry_at} for row, cause in refused.items()
                ]
                connection.execute(self._table.update().where(named), causes)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except DBAPIError as error:
            raise database_failure(error.orig or error) from None


def open_engine(text: str) -> Engine:
    """It takes the URL that the app has, and changes no setting of the database."""
    try:
        url = make_url(text.replace("postgres://", "postgresql://", 1))
        backend, chosen = url.get_backend_name(), "+" in url.drivername and not url.get_dialect().is_async
        if backend == "postgresql" and (not chosen or url.get_driver_name() == "psycopg"):
            require_extra("postgres", "psycopg", "a PostgreSQL outbox")
            url = parse_url(text)
        elif not chosen:
            url = url.set(drivername=_DRIVERS.get(backend, url.drivername))
        if backend == "sqlite" and not Path(url.database or "").is_file():
            raise SettingsError(f"the outbox's database {url.database} does not exist")
        return create_engine(url, hide_parameters=True)
    except (ArgumentError, ValueError):
        raise SettingsError(
            "give SQLAlchemy's URL of the database, as in postgresql://user@host/name"
        ) from None
    except ImportError as error:
        raise SettingsError(f"the database's driver is not installed: {error.name}") from None
