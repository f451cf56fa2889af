"""A repeated idempotency key gets its first answer and has no second effect."""

from typing import NamedTuple

from bridge.queue.refusal import Refusal
from bridge.queue.storage.records import Receipt
from bridge.queue.storage.transaction import Transaction

_KEPT_SECONDS = 30 * 86_400


class Fingerprint(NamedTuple):
    rounded: str  # of the whole request, with its numbers rounded to floats
    exact: str  # of its arguments, with every digit


NO_FINGERPRINT = Fingerprint("", "")  # for a request without a key


def recall(tx: Transaction, receipt_id: str | None, fingerprint: Fingerprint) -> Receipt | None:
    receipt = tx.receipts.get(receipt_id) if receipt_id else None
    if receipt is None or receipt.expires_at <= tx.now:
        return None
    if receipt.fingerprint != fingerprint.rounded or receipt.exact_fingerprint not in (
        None,
        fingerprint.exact,
    ):
        raise Refusal(422, "idempotency_key: this Idempotency-Key was already used with another body")
    return receipt


def remember(
    tx: Transaction,
    receipt_id: str | None,
    fingerprint: Fingerprint,
    subject: str,
    outcome: str | None = None,
    status: str | None = None,
) -> None:
    if receipt_id:
        rounded, exact = fingerprint
        tx.receipts.save(
            Receipt(receipt_id, rounded, subject, tx.now + _KEPT_SECONDS, outcome, status, exact)
        )
