"""Keeps the jobs that a bulk action has counted, in parts, so that it acts on those and on no others."""

import secrets
from collections.abc import Sequence
from types import SimpleNamespace

from bridge import exact_json
from bridge.queue.storage.sql import Sql
from bridge.queue.storage.transaction import Transaction

_KEPT_SECONDS = 86_400
_IDS_PER_SECOND = 10**8  # an id begins with its time


def new_id(now: float) -> int:
    return int(now) * _IDS_PER_SECOND + secrets.randbelow(_IDS_PER_SECOND)


def add(tx: Transaction, selection: int, part: int, seqs: Sequence[int]) -> None:
    text = exact_json.dumps(list(seqs)).decode()
    tx.sql.write("insert_selections", [SimpleNamespace(id=selection, part=part, seqs=text)])


def use_up(tx: Transaction, selection: int, part: int) -> None:
    """A call that is sent again then changes nothing."""
    tx.sql.run("empty_selection", id=selection, part=part)


def read(sql: Sql, selection: int, part: int) -> tuple[list[int], bool] | None:
    """The part's jobs, and whether another part follows."""
    for seqs, more in sql.rows("selected_jobs", id=selection, part=part):
        return exact_json.loads(seqs), bool(more)
    return None


def prune(tx: Transaction, now: float) -> None:
    tx.sql.run("prune_selections", id=int(now - _KEPT_SECONDS) * _IDS_PER_SECOND)
