"""The jobs that the target has accepted of each message that was split."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from bridge.drain.domain.request import SIGNAL_KIND, Part
from bridge.drain.domain.verdict import Verdict
from bridge.drain.ledger.bulk_sql import execute_with_rows, fetch_rows
from bridge.drain.ledger.schema import correlations, parts


class AcceptedPart(NamedTuple):
    name: str
    kind: str
    digest: str
    job_id: str | None
    status_urls: Sequence[str]

    @property
    def is_signal(self) -> bool:
        return self.kind.startswith(SIGNAL_KIND) and not self.job_id


def add_parts(connection: Connection, accepted: list[tuple[str, Part, Verdict]]) -> list[bool]:
    """Each comes with the id of its message. A claim that has lapsed may still add what it has learned."""
    rows = [
        (id_, p.name, p.kind, p.digest, v.job_id, "\n".join(v.status_urls) or None) for id_, p, v in accepted
    ]
    execute_with_rows(connection, _ADD, _ADD_COLUMNS, sorted(rows, key=lambda row: row[:2]), {})
    return [True] * len(accepted)


def read_parts(connection: Connection, ids: Collection[str]) -> dict[str, list[AcceptedPart]]:
    found = defaultdict(list)
    for id_, name, kind, digest, job_id, urls in (
        fetch_rows(connection, select(parts).where(parts.c.id.in_(ids))) if ids else ()
    ):
        found[id_].append(AcceptedPart(name, kind, digest, job_id, (urls or "").splitlines()))
    return found


def forget_parts(connection: Connection, ids: Collection[str]) -> None:
    connection.execute(delete(parts).where(parts.c.id.in_(ids)))


_ADD_COLUMNS = "id text, name text, kind text, digest text, job_id text, status_urls text"
_ADD = f"""
    INSERT INTO {parts.name} (id, name, kind, digest, job_id, status_urls) SELECT given.* FROM {{given}}
    WHERE EXISTS (SELECT 1 FROM {correlations.name} AS message WHERE message.id = given.id)
    ON CONFLICT (id, name) DO NOTHING"""
