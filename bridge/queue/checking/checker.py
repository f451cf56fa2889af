"""Checks calls against their jobs' declarations: in other processes if that runs the user's code."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import structlog

from bridge.jobs.declaring.definition import Keys
from bridge.jobs.wire import ErrorCode
from bridge.queue.checking.child import keys_or_refusal
from bridge.queue.checking.processes import Answer, Call, CheckProcesses
from bridge.queue.domain import validation
from bridge.queue.domain.validation import Definitions, PreparedCall
from bridge.queue.errors import ApiError
from bridge.queue.timings import Timings

log = structlog.get_logger()


class Checker:
    def __init__(self, definitions: Definitions, processes: CheckProcesses | None = None) -> None:
        self.definitions, self._processes = definitions, processes

    async def complete(self, calls: Sequence[PreparedCall]) -> dict[int, ApiError]:
        """Completes the calls that are `unchecked`. Returns the refusals by position."""
        unchecked = {number: call for number, call in enumerate(calls) if call.unchecked}
        answers = await self.keys([(call.request.kind, call.args) for call in unchecked.values()])
        refusals = {}
        for (number, call), keys in zip(unchecked.items(), answers, strict=True):
            try:
                if isinstance(keys, ApiError):
                    raise keys
                validation.complete(call, self.definitions, keys)
            except ApiError as refusal:
                refusals[number] = refusal.with_traceback(None)
        return refusals

    async def keys(self, calls: Sequence[Call], *, patient: bool = False) -> list[Keys | ApiError]:
        """Unless it is `patient`, it gives up on the calls that are left when a caller would."""
        by_kind, answers = self.definitions.by_kind, list[Answer]()
        if self._processes and any(by_kind[kind].runs_users_code for kind, _ in calls):
            answers = await self._processes.check(calls, patient=patient)
        elif calls:
            answers = await asyncio.to_thread(
                lambda: [keys_or_refusal(by_kind[kind], args.encode()) for kind, args in calls]
            )
        return [
            ApiError(422, each, ErrorCode.INVALID_ARGUMENTS) if isinstance(each, str) else each
            for each in answers
        ]


@asynccontextmanager
async def open_checker(definitions: Definitions, timings: Timings) -> AsyncIterator[Checker]:
    if not (definitions.source and any(each.runs_users_code for each in definitions.by_kind.values())):
        yield Checker(definitions)
        return
    processes = CheckProcesses(definitions.source, timings)
    try:
        if not (started := await processes.start()):  # as when the module binds a port
            log.warning("checks_not_isolated", effect="a validator that never ends can hold up the queue")
        yield Checker(definitions, processes if started else None)
    finally:
        await processes.close()
