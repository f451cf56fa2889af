"""The interface between the queue and a database: named queries, locks, the time and new job numbers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from sqlalchemy import Connection, Table

from bridge.queue.storage.records import Success
from bridge.queue.storage.schema import metadata

Row = Sequence[Any]


class Fetchable(Protocol):
    def fetchall(self) -> Sequence[Row]: ...


def read_queries(folder: Path) -> dict[str, str]:
    """Reads the shared queries and a database's own. Each follows a line `-- name: NAME`.

    The shared ones are spelt as for PostgreSQL, whose plans depend on the wording. `VALUES :rows` stands for
    a list of records, each with every column of the table.

    Unless a file has its own, each table `queue_NAME` has `insert_NAME`, and `delete_NAME` by `seq` or `id`.
    """
    queries = {}
    for table in metadata.tables.values():
        name = table.name.removeprefix("queue_")
        queries[f"insert_{name}"] = f"INSERT INTO {table.name} VALUES :rows"
        if key := next((each for each in ("seq", "id") if each in table.columns), None):
            queries[f"delete_{name}"] = f"DELETE FROM {table.name} WHERE {key} = ANY(:keys)"
    for file in (*Path(__file__).with_name("queries").glob("*.sql"), *folder.glob("*.sql")):
        for part in file.read_text().split("-- name: ")[1:]:
            name, _, statement = part.partition("\n")
            queries[name] = re.sub(r"(?m)^\s*--.*\n", "", statement).strip()
    return queries


def table_of(query: str) -> Table:
    """The first table that it names."""
    return metadata.tables[re.findall(r"queue_\w+", query)[0]]


class Sql(ABC):
    """One transaction's connection. Every `name` is that of a query, and a parameter may be a list.

    The defaults suit a database with one writer, which needs no lock and loses no race.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @abstractmethod
    def run(self, name: str, /, **parameters: Any) -> Fetchable: ...

    @abstractmethod
    def dicts(self, name: str, /, **parameters: Any) -> list[dict[str, Any]]: ...

    @abstractmethod
    def write(self, name: str, records: Sequence[object]) -> None:
        """Stores records whose attributes are a table's columns. It may wait for the next query or `send`."""

    @abstractmethod
    def delete(self, name: str, keys: Sequence[int | str]) -> None:
        """Like `write`, for a query whose only parameter is the list `keys`."""

    def send(self) -> None:  # noqa: B027
        """Runs the writes that wait."""

    def send_ahead(self) -> None:  # noqa: B027
        """Like `send`, but the caller may go on while the database works."""

    def close(self) -> None:  # noqa: B027
        """Waits for what was sent ahead. It must be called before the commit or the rollback."""

    def write_unique(self, name: str, records: Sequence[object]) -> None:
        """Raises `LostRace` if the query passes over a record, since another transaction got there first."""
        self.write(name, records)

    @abstractmethod
    def now(self) -> float:
        """The time at the first call, or at the last lock. Services that share a database share its clock."""

    @abstractmethod
    def new_seqs(self, count: int) -> Sequence[int]:
        """Numbers for new jobs and for turns."""

    def lock_names(self, names: list[str]) -> None:  # noqa: B027
        """Locks batches and keys until the commit."""

    def lock_signals(self, names: list[str]) -> None:  # noqa: B027
        """Locks the names of signals until the commit."""

    def lock_rates(self) -> None:  # noqa: B027
        """Locks all rate limits until the commit."""

    def lock_jobs(self, seqs: list[int]) -> Sequence[Row]:
        """Locks the jobs with their concurrency keys and batches, and returns their rows of `load_jobs`."""
        return self.rows("load_jobs", seqs=seqs)

    @abstractmethod
    def succeed_jobs(self, successes: Sequence[Success], now: float | None) -> Sequence[Row]:
        """Locks and ends the jobs that are running those attempts, unless they are cancelled or awaited.

        Returns how many there were for each queue, kind, slot, batch and starting time.
        `now` overrides the database's time.
        """

    def lock_candidates(self, **parameters: Any) -> Sequence[Row]:
        """Runs `claim_candidates`, and passes over the jobs that other transactions have locked."""
        return self.rows("claim_candidates", **parameters)

    def rates_due_an_offer(self, now: float, limit: int) -> list[str]:
        return self.column("rates_due_an_offer", now=now, limit=limit)

    def queues_with_tenants(self, queues: list[str]) -> list[str]:
        return self.column("queues_with_tenants", queues=queues)

    def rows(self, name: str, /, **parameters: Any) -> Sequence[Row]:
        return self.run(name, **parameters).fetchall()

    def column(self, name: str, /, **parameters: Any) -> list[Any]:
        return [row[0] for row in self.rows(name, **parameters)]

    def value(self, name: str, /, **parameters: Any) -> Any:
        return next(iter(self.column(name, **parameters)), None)
