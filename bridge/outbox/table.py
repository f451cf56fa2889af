"""The outbox's table, and the submit that writes to it."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from sqlalchemy import BigInteger, Column, Connection, Index, Integer, MetaData, String, Table, Text
from sqlalchemy.dialects.mysql import LONGTEXT

from bridge.errors import BridgeError
from bridge.jobs.calls import Kind, call
from bridge.jobs.client import queue_override
from bridge.jobs.client.relay import LONGEST_ERROR, TABLE, row_for
from bridge.jobs.job_function import SubmitOptions

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
    from sqlalchemy.orm import Session


class Outbox:
    """Adds the table `sbridge_outbox` to `metadata`, so that the app's own migrations create it.

    A job is made if and only if the transaction commits. `sbridge relay` moves it to the queue.
    """

    def __init__(self, metadata: MetaData) -> None:
        self.table = Table(
            TABLE,
            metadata,
            Column("id", String(32), primary_key=True),
            Column("request", Text().with_variant(LONGTEXT(), "mysql", "mariadb"), nullable=False),
            Column("size", Integer, nullable=False),
            Column("retry_at", BigInteger, nullable=False),
            Column("error", String(LONGEST_ERROR)),
            Index(f"{TABLE}_due", "retry_at", "id"),
        )

    def submit(
        self,
        session: "Session | Connection",
        kind: Kind,
        args: Mapping[str, Any] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> None:
        """As `Client.submit`, but it only adds a row in the session's or connection's transaction."""
        if inspect.iscoroutinefunction(session.execute):  # it would do nothing unless it was awaited
            raise BridgeError("with an async session or connection, await submit_async")
        session.execute(self.table.insert(), row_for(call(kind, args, **options))._asdict())
        if queue_override.active:
            queue_override.active.watch_outbox(self.table, session)

    async def submit_async(
        self,
        session: "AsyncSession | AsyncConnection | async_scoped_session[AsyncSession]",
        kind: Kind,
        args: Mapping[str, Any] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> None:
        own = session() if callable(session) else session  # a scoped session gives that of this task
        await own.run_sync(self.submit, call(kind, args, **options))
