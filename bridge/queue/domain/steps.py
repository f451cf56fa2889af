"""Records the steps of running jobs, and gives a wait its outcome when its job asks for it.

A wait is a step that is `waiting`. Only an ask ends it, so every later run of the job is told the same.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Raw

from bridge import exact_json
from bridge.jobs.status import ENDED, Status
from bridge.jobs.steps import MAX_RESULT_BYTES, MAX_STEPS, TOO_MANY_STEPS, StepRequest
from bridge.jobs.wire import ErrorCode
from bridge.queue.domain import payloads, signals
from bridge.queue.errors import ApiError
from bridge.queue.storage import reading, step_reading
from bridge.queue.storage.reading import View
from bridge.queue.storage.records import JobRow, StepRow, digest, seq_of
from bridge.queue.storage.transaction import Transaction

_LOST: View = {"lost": True}
_TOO_LARGE = f"larger than {MAX_RESULT_BYTES // 2**20} MiB as JSON"


class StepAsk(NamedTuple):
    """Without a `step`, it asks for the recorded steps that come `after` a position."""

    job_id: str
    attempt: int
    after: int = 0
    step: StepRequest | None = None
    id: str = ""
    result: str | None = None


def prepare(job_id: str, attempt: int, step: StepRequest) -> StepAsk:
    result = None if step.result is None else payloads.encode(step.result, "result")
    if result and len(result.encode()) > MAX_RESULT_BYTES:
        raise ApiError(413, f"its result is {_TOO_LARGE}")
    return StepAsk(job_id, attempt, 0, step, digest(step.type, step.name, str(step.number)), result)


def answer(tx: Transaction, calls: Sequence[Sequence[StepAsk]]) -> list[list[View | ApiError]]:
    """Each answer has the fields of an `AskAnswer`."""
    journal = _Journal(tx, [ask for asks in calls for ask in asks])
    answers = [[journal.answer(ask) for ask in asks] for asks in calls]
    journal.flush()
    return answers


class _Journal:
    """It locks the jobs, so that none of their attempts can end before what it records is committed."""

    def __init__(self, tx: Transaction, asks: Sequence[StepAsk]) -> None:
        self._tx, sql = tx, tx.sql
        tx.lock_signals(name for ask in asks if ask.step for name in ask.step.signals)
        self._jobs = {job.id: job for job in tx.lock_jobs(list({seq_of(ask.job_id) for ask in asks}))}
        asks = [ask for ask in asks if self._job_of(ask)]
        recalls = [(ask.job_id, ask.after) for ask in asks if not ask.step]
        self._pages = step_reading.step_pages(sql, recalls) if recalls else {}
        keys = {(ask.job_id, ask.id) for ask in asks if ask.step}
        counts = sql.rows("count_steps", ids=list({job_id for job_id, _ in keys})) if keys else ()
        self._counts: dict[str, int] = {row[0]: row[1] for row in counts}
        keys = {key for key in keys if self._counts[key[0]]}
        stored = sql.rows("load_steps", keys=exact_json.dumps(list(keys)).decode()) if keys else ()
        self._steps = {(row[0], row[1]): StepRow(*row) for row in stored}
        self._changed: dict[tuple[str, str], StepRow] = {}

    def answer(self, ask: StepAsk) -> View | ApiError:
        if not (job := self._job_of(ask)):
            return _LOST
        if not ask.step:
            return self._pages[ask.job_id, ask.after]
        key = (job.id, ask.id)
        try:
            step = self._steps.get(key) or self._new_step(job, ask.id, ask.step)
            if step.status == "waiting":
                self._advance(job, step, ask.result)
                self._counts[job.id] = max(self._counts[job.id], step.position)
                self._steps[key] = self._changed[key] = step
        except ApiError as refusal:
            return refusal
        return {"steps": [step_reading.step_view(step)]}

    def flush(self) -> None:
        self._tx.sql.write("save_steps", list(self._changed.values()))
        self._changed.clear()

    def _job_of(self, ask: StepAsk) -> JobRow | None:
        job = self._jobs.get(ask.job_id)
        return job if job and job.status == Status.RUNNING and job.attempt == ask.attempt else None

    def _new_step(self, job: JobRow, step_id: str, sent: StepRequest) -> StepRow:
        position, now = self._counts[job.id] + 1, self._tx.now
        if position > MAX_STEPS:
            raise ApiError(422, TOO_MANY_STEPS)
        step = StepRow(job.id, step_id, position, sent.type, sent.name, sent.number, job.attempt, now)
        step.until = None if sent.seconds is None else now + sent.seconds
        step.signals = exact_json.dumps(sent.signals).decode() if sent.signals else None
        step.child_id = sent.child_id
        return step

    def _advance(self, job: JobRow, step: StepRow, result: str | None) -> None:
        step.attempt = job.attempt
        if step.type == "step":
            self._end(step, "succeeded", result)
        elif step.child_id:
            self._look_at_child(job, step, step.child_id)
        elif not self._take_signal(step) and step.until is not None and step.until <= self._tx.now:
            self._end(step, "timed_out" if step.signals else "succeeded")

    def _take_signal(self, step: StepRow) -> bool:
        if not step.signals:
            return False
        if any(each.signal and each.job_id == step.job_id for each in self._changed.values()):
            self.flush()  # the query must know what the job has just taken
        if signal := signals.next_for(self._tx, step):
            step.signal = signal.seq
            self._end(
                step, "succeeded", exact_json.dumps({"name": signal.name, "data": Raw(signal.data)}).decode()
            )
        return signal is not None

    def _look_at_child(self, job: JobRow, step: StepRow, child_id: str) -> None:
        rows = [row for row in self._tx.sql.rows("job_views", seqs=[seq_of(child_id)]) if row[0] == child_id]
        if not rows:
            raise ApiError(
                404, f"the job {child_id[:32]} does not exist, or was deleted", ErrorCode.JOB_NOT_FOUND
            )
        child = reading.job_view(rows[0])
        step.child_kind = child["kind"]
        if child["status"] == Status.SUCCEEDED:
            result = bytes(child["result"] or b"")
            if len(result) > MAX_RESULT_BYTES:
                raise ApiError(413, f"the child's result is {_TOO_LARGE}")
            self._end(step, "succeeded", result.decode() or None)
        elif child["status"] in ENDED:
            self._end(step, "failed", exact_json.dumps(child).decode())
        elif child_id == job.id:
            raise ApiError(422, "a job cannot wait for itself")
        elif job.ordered and reading.slot_of(rows[0]) == job.slot:
            raise ApiError(
                422, "the child needs the ordered concurrency key that this job keeps while it waits"
            )

    def _end(self, step: StepRow, status: str, result: str | None = None) -> None:
        step.status, step.result, step.ended_at = status, result, self._tx.now
