"""The reports that the queue has not heard yet."""

from collections.abc import Iterable, Iterator

from bridge.jobs.running.attempt import MAX_ENTRY_BYTES
from bridge.worker.reports import Report


class UnheardReports:
    def __init__(self, reports: Iterable[Report] = ()) -> None:
        self.waiting = list(reports)
        self._sending: set[Report] = set()

    def __len__(self) -> int:
        return len(self.waiting) + len(self._sending)

    def __iter__(self) -> Iterator[Report]:
        return iter([*self._sending, *self.waiting])

    def take(self, most: int) -> list[Report]:
        """The oldest reports that fit one request. They stay unheard until `settle`."""
        count = size = 0
        for report in self.waiting[:most]:
            size += len(report.json) + len(report.progress) + 2
            if report.alone or size > MAX_ENTRY_BYTES:
                break
            count += 1
        count = max(1, count)
        taken, self.waiting = self.waiting[:count], self.waiting[count:]
        self._sending.update(taken)
        return taken

    def settle(self, taken: list[Report], again: Iterable[Report] = ()) -> None:
        self._sending.difference_update(taken)
        self.waiting[:0] = again
