"""Takes the relay's place for the outboxes that a test writes to."""

from collections import deque
from contextlib import ExitStack
from typing import Any

from sqlalchemy import Connection, Table, event, select

from bridge.jobs.client.clients import Client
from bridge.jobs.client.relay import Rows
from bridge.jobs.wire import MAX_JOBS, JobRequest


class Outboxes:
    """Django's is read as the test sees it, since a `TestCase` never commits.

    SQLAlchemy's is read as its transaction commits, since only that session is sure to reach the database.
    """

    def __init__(self) -> None:
        self.listeners = ExitStack()
        self._django: set[Rows] = set()
        self._sessions: set[Any] = set()
        self._committed: deque[str] = deque()

    def watch(self, outbox: Rows | Table, session: Any = None) -> None:
        if not isinstance(outbox, Table):
            self._django.add(outbox)
        elif session not in self._sessions:
            self._sessions.add(session)
            moment = "commit" if isinstance(session, Connection) else "before_commit"
            listener = session, moment, lambda committing: self._take(outbox, committing)
            event.listen(*listener)
            self.listeners.callback(event.remove, *listener)

    def relay(self, client: Client) -> None:
        """Raises QueueError for a job that the queue refuses."""
        for rows in list(self._django):
            while ids := [row_id for row_id, _ in rows.due(0, MAX_JOBS)]:
                self._committed += (text for _, text in sorted(rows.requests(ids).items()))
                rows.settle(ids, {}, 0)
        while self._committed:
            client.submit(JobRequest.model_validate_json(self._committed.popleft()))

    def _take(self, table: Table, session: Any) -> None:
        if session.in_nested_transaction() and not isinstance(session, Connection):
            return  # only a savepoint is being released
        if not isinstance(session, Connection):
            session.flush()  # it may yet fail the commit
        self._committed += session.scalars(select(table.c.request).order_by(table.c.id))
        session.execute(table.delete())
