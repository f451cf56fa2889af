"""Stores signals, and finds the one that a wait takes.

Storing a signal and looking for one both lock its name, so a look sees every signal of an earlier time.
"""

from collections.abc import Sequence
from typing import NamedTuple

from bridge import exact_json
from bridge.jobs.steps import MAX_RESULT_BYTES, SignalRequest
from bridge.queue.domain import idempotency, payloads
from bridge.queue.domain.idempotency import RequestKey
from bridge.queue.errors import ApiError
from bridge.queue.storage.records import SignalRow, StepRow, digest
from bridge.queue.storage.transaction import Transaction

_DEEPEST_DATA = exact_json.MAX_DEPTH - 1


class PreparedSignal(NamedTuple):
    name: str
    data: str
    key: RequestKey


def prepare(sent: SignalRequest) -> PreparedSignal:
    data = payloads.encode(sent.data, "data", _DEEPEST_DATA)
    if len(data.encode()) > MAX_RESULT_BYTES:
        raise ApiError(413, f"data: larger than {MAX_RESULT_BYTES // 2**20} MiB")
    key = RequestKey()
    if sent.idempotency_key:
        receipt_id = digest("signal", sent.idempotency_key)
        key = RequestKey((receipt_id,), digest(sent.name), payloads.exact_digest(sent.data))
    return PreparedSignal(sent.name, data, key)


def send(tx: Transaction, signals: Sequence[PreparedSignal]) -> list[bool | ApiError]:
    """Returns, for each signal, whether it was a repeat."""
    tx.lock_signals(each.name for each in signals)
    tx.receipts.load(key for each in signals for key in each.key.receipt_ids)
    answers: list[bool | ApiError] = []
    rows = []
    for seq, signal in zip(tx.sql.new_seqs(len(signals)), signals, strict=True):
        try:
            answers.append(repeated := bool(idempotency.recall(tx, signal.key)))
        except ApiError as refusal:
            answers.append(refusal)
            continue
        if not repeated:
            rows.append(SignalRow(seq, tx.now, signal.name, signal.data))
            idempotency.remember(tx, signal.key, str(seq), None, None)
            tx.wake_causes.add(cause_of(signal.name))
    tx.sql.write("insert_signals", rows)
    return answers


def cause_of(name: str) -> str:
    return digest("signal", name)


def names_of(wait: StepRow) -> list[str]:
    return exact_json.loads(wait.signals) if wait.signals else []


def next_for(tx: Transaction, wait: StepRow) -> SignalRow | None:
    """The earliest signal that the job has not taken, unless it came after the timeout."""
    for row in tx.sql.rows("next_signal", job_id=wait.job_id, names=names_of(wait)):
        if wait.until is None or row[1] <= wait.until:
            return SignalRow(*row)
    return None
