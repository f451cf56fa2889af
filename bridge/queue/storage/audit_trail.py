"""Records an operator's action in the transactions that carry it out, and reads the trail."""

from collections.abc import Collection
from types import SimpleNamespace

from bridge import audit
from bridge.queue.storage.reading import View
from bridge.queue.storage.records import seq_of
from bridge.queue.storage.sql import Sql
from bridge.queue.storage.transaction import Transaction

_MOST_OF_A_JOB = 100


class AuditedAction:
    def __init__(
        self, operator: audit.Operator, action: str, subject: str, filters: str | None = None
    ) -> None:
        self._entry = audit.new_entry(operator, action, subject, filters)

    def record(self, tx: Transaction, seqs: Collection[int] | None = None) -> None:
        """`seqs` are the jobs that this transaction changes, if the action is about jobs."""
        count = None if seqs is None else len(seqs)
        tx.sql.write("save_action", [SimpleNamespace(**self._entry, at=round(tx.now, 6), count=count)])
        tx.sql.write(
            "insert_audited_jobs", [SimpleNamespace(seq=seq, id=self._entry["id"]) for seq in seqs or ()]
        )
        tx.log("operator_action", **audit.for_the_log(self._entry), count=count)


def latest_actions(sql: Sql, limit: int, before: float | None) -> View:
    found = sql.dicts("latest_actions", before=before or audit.END_OF_TIME, limit=limit + 1)
    return audit.page_of(found, limit)


def actions_on(sql: Sql, job_id: str) -> list[View]:
    """Oldest first, with their times in seconds."""
    return sql.dicts("actions_on_job", seq=seq_of(job_id), limit=_MOST_OF_A_JOB)[::-1]
