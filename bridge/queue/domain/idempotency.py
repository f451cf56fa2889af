"""A repeated idempotency key gets its first answer and has no second effect.

Keys are not locked. If two transactions store the same key, its unique index makes the later one run again.
A receipt counts until retention deletes it, which a clock that is briefly ahead does not bring about.
"""

from collections.abc import Iterable

from msgspec import Struct

from bridge.jobs.wire import ErrorCode
from bridge.queue.errors import ApiError
from bridge.queue.storage.records import Receipt
from bridge.queue.storage.sql import Sql
from bridge.queue.storage.transaction import Transaction

_KEPT_SECONDS = 30 * 86_400


class RequestKey(Struct, frozen=True, gc=False):
    """A request's idempotency key, with the fingerprints that a repeat must match."""

    receipt_ids: tuple[str, ...] = ()  # of its alias and of its key, if it has them
    rounded: str = ""  # of the whole request, with its numbers rounded to floats
    exact: str = ""  # of its arguments, with every digit
    parent: int | None = None  # the `seq` of the job that submits it
    unguessable: bool = False  # so a refusal may name its job, whose id lets a submit token read it


def recall(tx: Transaction, key: RequestKey) -> Receipt | None:
    for receipt_id in key.receipt_ids:
        if receipt := tx.receipts.get(receipt_id):
            if receipt.fingerprint == key.rounded and receipt.exact_fingerprint in (None, key.exact):
                return receipt
            detail = "idempotency_key: this Idempotency-Key was already used with another body"
            job_id = receipt.subject if key.unguessable else None
            raise ApiError(422, detail, ErrorCode.IDEMPOTENCY_KEY_REUSED, job_id)
    return None


def remember(tx: Transaction, key: RequestKey, subject: str, outcome: str | None, status: str | None) -> None:
    for receipt_id in key.receipt_ids:
        until = tx.now + _KEPT_SECONDS
        answer = (receipt_id, key.rounded, subject, until, outcome, status, key.exact)
        tx.receipts.save(Receipt(*answer, key.parent, key.parent))


def all_used(sql: Sql, keys: Iterable[RequestKey]) -> bool:
    ids = {key.receipt_ids[-1] if key.receipt_ids else None for key in keys}
    return bool(ids) and None not in ids and sql.value("count_receipts", ids=list(ids)) == len(ids)
