"""Takes the bridge's place: it turns a test's messages into jobs, and keeps those that jobs publish."""

import itertools
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bridge.errors import BridgeError
from bridge.jobs.encoding import encode
from bridge.jobs.messages import MESSAGES_QUEUE, PublishedMessage, destination_of
from bridge.jobs.policies import MAX_SECONDS
from bridge.jobs.wire import MAX_JOBS, Job, Submitted
from bridge.jobs.work import WorkReply
from bridge.queue.storage.records import seq_of
from bridge.testing.service import InProcessService

if TYPE_CHECKING:
    from bridge.drain.domain.request import Request
    from bridge.drain.settings import BridgeSettings, Routes


class DeadLettered(BridgeError):
    """The bridge would dead-letter the message. Of one that is split, the other jobs have been made."""

    def __init__(self, reason: str, description: str) -> None:
        super().__init__(f"the message would be dead-lettered as {reason}: {description}")
        self.reason, self.description = reason, description


class InProcessBridge:
    """Without a routes file it loads no Azure library, and takes messages for any destination."""

    def __init__(self, routes_file: str | Path | None, service: InProcessService) -> None:
        self._service, self._numbers = service, itertools.count(1)
        self._routes: Routes = {}
        self._destinations: set[str] | None = None
        self._keys: dict[str, str] = {}  # of the accepted messages, by dedupe id
        if routes_file:
            from bridge.drain.settings import load_destinations, load_routes, stand_in_namespace

            file = Path(routes_file)
            self._routes = load_routes(file, **(stand_in := stand_in_namespace(file)))
            self._destinations = {each.name for each in load_destinations(file, **stand_in)}

    def deliver(
        self, body: Any, route: str | None, properties: Mapping[str, Any], **fields: str
    ) -> list[Submitted]:
        from bridge.drain.domain.message import Message

        settings = self._route_named(route)
        content = (
            body if isinstance(body, bytes) else body.encode() if isinstance(body, str) else encode(body)
        )
        message = Message(
            content,
            {name.encode(): value for name, value in properties.items()},
            **fields | {"message_id": fields["message_id"] or uuid.uuid4().hex},  # type: ignore[arg-type]
            enqueued_ms=round(self._service.now * 1000),
            sequence_number=next(self._numbers),
        )
        request = settings.mapper.request(message, settings.scope)
        if request.problem:
            raise DeadLettered(request.dead_letter_reason, request.problem)
        return self._submit(request) if request.postable else []

    def take_published(self) -> list[PublishedMessage]:
        terms = {"worker": "bridge", "queues": [MESSAGES_QUEUE], "claim": MAX_JOBS, "lease": MAX_SECONDS}
        claimed: list[Job] = []
        finished: list[dict[str, Any]] = []
        while jobs := self._service.work(terms | {"finished": finished}, WorkReply.model_validate_json).jobs:
            finished = [{"job_id": job.job_id, "attempt": job.attempt, "ok": True} for job in jobs]
            claimed += jobs
        claimed.sort(key=lambda job: seq_of(job.job_id))
        taken = [PublishedMessage(destination=destination_of(job.kind), **job.args) for job in claimed]
        for each in taken:
            if self._destinations is not None and each.destination not in self._destinations:
                raise BridgeError(f"the routes file has no [destinations.{each.destination}]")
        return taken

    def _route_named(self, name: str | None) -> "BridgeSettings":
        if not self._routes:
            raise BridgeError('deliver needs a routes file, as in InProcessQueue(jobs, routes="routes.toml")')
        if name is None and len(self._routes) == 1:
            [name] = self._routes
        if name not in self._routes:
            raise BridgeError(f"pass route= with one of {', '.join(self._routes)}")
        if self._routes[name].celery_app:
            raise BridgeError(f"the route {name} sends tasks to Celery, and not jobs to the queue")
        return self._routes[name]

    def _submit(self, request: "Request") -> list[Submitted]:
        from bridge.drain.domain import splitting
        from bridge.drain.domain.verdict import CONFLICT, EarlierPosts, Reply, judge

        content = request.key + request.properties_digest
        if request.id in self._keys:
            if self._keys[request.id] != content:
                raise DeadLettered(CONFLICT.reason, CONFLICT.description)
            return []
        posts = [splitting.request_for(request, part) for part in request.parts or ()] or [request]
        replies = [
            self._service.http.post(
                "v1/signals" if each.is_signal else "v1/jobs", content=each.content, headers=each.headers
            )
            for each in posts
        ]
        for reply in replies:
            if not (verdict := judge(Reply(reply.status_code, reply.content), EarlierPosts(), ())).completes:
                raise DeadLettered(verdict.reason, verdict.description)
        self._keys[request.id] = content
        made = (reply for each, reply in zip(posts, replies, strict=True) if not each.is_signal)
        return [Submitted.model_validate_json(reply.content) for reply in made]
