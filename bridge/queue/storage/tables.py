"""What one transaction has loaded and changed in a table. `flush` writes it in a few statements."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import Generic, TypeVar

from bridge.jobs.status import ENDED, PENDING, Status
from bridge.queue.storage.records import (
    BatchRow,
    Declaration,
    JobRow,
    Offer,
    Rate,
    Receipt,
    Recurring,
    Slot,
    StartedOrder,
    Worker,
    new_job_ids,
)
from bridge.queue.storage.sql import Row, Sql
from bridge.queue.storage.turns import Turns

R = TypeVar("R", Slot, Rate, BatchRow, Receipt, Recurring, Worker, StartedOrder, Declaration)

_IN_LINE = frozenset({Status.READY, Status.BLOCKED})
_STAGES = ("pending", "running", "ended")  # each has a table
_STAGE_OF: dict[str, str] = {
    **dict.fromkeys(PENDING, "pending"),
    Status.RUNNING: "running",
    **dict.fromkeys(ENDED, "ended"),
}


class Table(Generic[R]):
    """Records by id, through the queries `load_NAME`, `save_NAME` and `delete_NAME`."""

    def __init__(self, sql: Sql, name: str, record: type[R]) -> None:
        self._sql, self._name = sql, name
        self._record: type[R] = record
        self._known: dict[str, R | None] = {}
        self.changed: dict[str, R] = {}

    def load(self, ids: Iterable[str | None]) -> None:
        if wanted := {key for key in ids if key and key not in self._known}:
            self._known.update(dict.fromkeys(wanted))
            for row in self._sql.rows(f"load_{self._name}", ids=list(wanted)):
                self._known[row[0]] = self._record(*row)

    def get(self, key: str) -> R | None:
        """Returns None if there is no such row. Raises `KeyError` if the id was not loaded first."""
        return self._known[key]

    def save(self, record: R) -> None:
        self._known[record.id] = self.changed[record.id] = record

    def delete(self, ids: list[str]) -> None:
        self._sql.delete(f"delete_{self._name}", ids)
        for key in ids:
            self._known[key] = None
            self.changed.pop(key, None)

    def take_changed(self) -> list[R]:
        """They are sorted, so that two transactions lock their rows in the same order."""
        return [self.changed.pop(key) for key in sorted(self.changed)]

    def flush(self) -> None:
        if self.changed:
            self._sql.write(f"save_{self._name}", self.take_changed())


class JobTable:
    """Jobs by `seq`. Each is loaded once, so that every step of a transaction sees the others' changes."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._known: dict[int, JobRow] = {}
        self._stored_in: dict[int, str] = {}  # a new job has no stage here yet
        self._changed: dict[int, JobRow] = {}
        self._offers: dict[int, JobRow | Offer] = {}  # written, and not yet noted in their lanes
        self._lining_up: dict[int, JobRow] = {}  # those that need a turn, in the order in which they came
        self.turns = Turns(sql)
        self._reserved: Iterator[tuple[int, str]] = iter(())

    def adopt(self, rows: Iterable[Row]) -> list[JobRow]:
        """The rows have the columns of the query `load_jobs`."""
        jobs = list(starmap(JobRow, rows))
        for number, job in enumerate(jobs):
            if known := self._known.get(job.seq):
                jobs[number] = known
            else:
                self._known[job.seq], self._stored_in[job.seq] = job, _STAGE_OF[job.status]
        return jobs

    def get(self, seq: int) -> JobRow | None:
        return self._known.get(seq)

    def reserve(self, count: int) -> None:
        """Numbers for the next `count` new jobs, in one round trip."""
        seqs = self._sql.new_seqs(count)
        self._reserved = zip(seqs, new_job_ids(seqs), strict=True)

    def next_seq_and_id(self) -> tuple[int, str]:
        return next(self._reserved)

    def save(self, job: JobRow) -> None:
        self._known[job.seq] = self._changed[job.seq] = job

    def line_up(self, job: JobRow) -> None:
        """Saves a job whose status has changed. A ready or blocked one joins the end of its line."""
        seq = job.seq
        self._known[seq] = self._changed[seq] = job
        self._lining_up.pop(seq, None)
        if job.status in _IN_LINE:
            self._lining_up[seq] = job

    def set_parked(self, seqs: list[int], parked: bool) -> set[int]:
        """Returns the jobs that it changed. It skips any that another transaction has locked."""
        offers = (
            [Offer(*row) for row in self._sql.rows("set_parked", seqs=seqs, parked=parked)] if seqs else []
        )
        if not parked:
            self._offers.update((offer.seq, offer) for offer in offers)
        return {offer.seq for offer in offers}

    def offers(self) -> list[JobRow | Offer]:
        """The jobs that this transaction has made claimable, whether it has written them yet or not."""
        self._assign_turns()
        return [*self._offers.values(), *_claimable(self._changed.values()).values()]

    def start(self, seqs: list[int], worker: str, now: float, until: float) -> Sequence[Row]:
        """Moves locked, pending jobs to running, and returns their rows in the same order.

        One that was just unblocked is never written as ready.
        """
        for seq in self._known.keys() & seqs:
            del self._known[seq], self._stored_in[seq]
            self._changed.pop(seq, None)
        for seq in self._offers.keys() & seqs:
            del self._offers[seq]
        rows = self._sql.rows("start_jobs", seqs=seqs, worker=worker, now=now, until=until) if seqs else ()
        return list(map(dict(zip(sorted(seqs), rows, strict=True)).__getitem__, seqs))

    def flush_pending(self) -> None:
        """Writes the changes now if any concerns a pending job, so that the next query sees them."""
        if any(
            job.status in PENDING or self._stored_in.get(seq) == "pending"
            for seq, job in self._changed.items()
        ):
            self.flush()

    def flush(self) -> None:
        """Replaces each changed job's narrow row, in the same table or another."""
        self._assign_turns()
        leaving: dict[str, list[int]] = {stage: [] for stage in _STAGES}
        entering: dict[str, list[JobRow]] = {stage: [] for stage in _STAGES}
        new: list[JobRow] = []
        replaced: list[JobRow] = []
        for seq, job in self._changed.items():
            if old_stage := self._stored_in.get(seq):
                leaving[old_stage].append(seq)
            if job.args is not None:
                (replaced if old_stage else new).append(job)
            stage = self._stored_in[seq] = _STAGE_OF[job.status]
            entering[stage].append(job)
        self._offers |= _claimable(entering["pending"])
        collecting = [job for job in entering["pending"] + entering["ended"] if job.later_calls]
        for stage in _STAGES:
            self._sql.delete(f"delete_{stage}", leaving[stage])
        self._sql.write("insert_requests", new)
        self._sql.write("replace_requests", replaced)
        self._sql.write("insert_calls", collecting)
        for stage in _STAGES:
            self._sql.write(f"insert_{stage}", entering[stage])
        for job in new + replaced + collecting:
            job.args = job.later_calls = None
        self._changed.clear()

    def _assign_turns(self) -> None:
        if jobs := self._lining_up:
            self.turns.assign(list(jobs.values()), all_new=self._stored_in.keys().isdisjoint(jobs))
            jobs.clear()


def _claimable(jobs: Iterable[JobRow]) -> dict[int, JobRow]:
    ready = Status.READY  # looking up an enum's member is slow
    return {job.seq: job for job in jobs if job.status == ready and not job.parked}
