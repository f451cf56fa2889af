"""What every client in the process uses while a test's queue is open."""

from collections.abc import Callable

import httpx
from pydantic import HttpUrl

from bridge.jobs.client import io_steps
from bridge.jobs.client.connection import QueueConnection
from bridge.jobs.client.io_steps import Step, StepResult, WaitStep
from bridge.testing.service import InProcessService
from bridge.testing.threads import off_the_loop

# Nothing listens on port 0, so a client that outlives its test reaches no queue.
CONNECTION = QueueConnection.model_construct(url=HttpUrl("http://127.0.0.1:0"))

# Runs jobs until the function returns True or that many seconds have passed.
RunUntil = Callable[[Callable[[], bool], float], object]


class InProcessOverride:
    """Requests go to the service, and a wait runs jobs on the test's clock."""

    connection = CONNECTION

    def __init__(self, service: InProcessService, run_until: RunUntil) -> None:
        self._http = httpx.Client(**self.connection.http_options(), transport=service)
        self._async_http = httpx.AsyncClient(**self.connection.http_options(), transport=service)
        self._run_until = run_until

    def take(self, step: Step) -> StepResult:
        return self._wait(step) if isinstance(step, WaitStep) else io_steps.take(step, self._http)

    async def take_async(self, step: Step) -> StepResult:
        if isinstance(step, WaitStep):
            return await off_the_loop(lambda: self._wait(step))
        return await io_steps.take_async(step, self._async_http)

    def _wait(self, step: WaitStep) -> StepResult:
        self._run_until(lambda: io_steps.run(step.read(), self.take).ended_at is not None, step.timeout)
        if (latest := io_steps.run(step.read(), self.take)).ended_at is None:
            raise TimeoutError(f"still {latest.status} after {step.timeout:g} s on the test's clock")
        return latest
