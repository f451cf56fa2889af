"""PostgreSQL connections: each call has a deadline, and nothing is left behind in a pooler's sessions."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, cast

import psycopg
from psycopg.abc import RV, PQGen
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DBAPIError

from bridge.db.engine import ENTRA_OPTION
from bridge.entra import NoEntraToken, fetch_token

STATEMENT_SECONDS = 10.0  # the server gives up first, so only a silent connection reaches our own deadline
_DEADLINE_FACTOR = 1.2
_ENTRA_SCOPE = "https://ossrdbms-aad.database.windows.net/.default"
_READ_ONLY = "25006"


class _Session(psycopg.Connection[Any]):
    """TCP keep-alives are not enough: a proxy or a frozen server acknowledges them and answers nothing."""

    statement_seconds: float
    pooled = False

    def wait(self, gen: PQGen[RV], *args: Any, **kwargs: Any) -> RV:
        return super().wait(self._in_time(gen), *args, **kwargs)

    def _in_time(self, steps: PQGen[RV]) -> PQGen[RV]:
        """psycopg resumes it ten times a second, also while the socket is not ready."""
        seconds = self.statement_seconds * _DEADLINE_FACTOR
        deadline = time.monotonic() + seconds
        try:
            awaited = next(steps)
            while time.monotonic() < deadline:
                awaited = steps.send((yield awaited))
        except StopIteration as end:
            return cast(RV, end.value)
        self.pgconn.finish()  # every connection of the pool is then replaced
        raise psycopg.OperationalError(f"no answer within {seconds:g} seconds")


def is_pooled(connection: psycopg.BaseConnection[Any], backend_pid: int) -> bool:
    """A pooler such as PgBouncer announces an invented process id, and not that of `pg_backend_pid()`."""
    return connection.info.backend_pid != backend_pid


def signed_in(options: Mapping[str, Any]) -> dict[str, Any]:
    """With Entra, the password of each new connection is a token that is valid now."""
    own = {name: value for name, value in options.items() if name != ENTRA_OPTION}
    try:
        if ENTRA_OPTION in options:
            own["password"] = fetch_token(_ENTRA_SCOPE, "the database's user").token
    except NoEntraToken as error:
        raise psycopg.OperationalError(str(error)) from None
    return own


def open_postgresql(url: URL, settings: Mapping[str, str]) -> Engine:
    """Behind a pooler, `settings` are repeated in each transaction, and no statement is prepared."""
    # The connection that was used last has its statements prepared.
    engine, seconds = create_engine(url, hide_parameters=True, pool_use_lifo=True), STATEMENT_SECONDS
    limit = f"{seconds * 1000:.0f}"
    # With the second limit, a frozen process does not keep its row locks.
    settings = {"statement_timeout": limit, "idle_in_transaction_session_timeout": limit, **settings}
    for_session, for_transaction = (
        "; ".join(f"SET {scope} {name} = {value}" for name, value in settings.items())
        for scope in ("SESSION", "LOCAL")
    )

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: object, _record: object, _arguments: object, options: dict[str, Any]) -> _Session:
        session = _Session.connect(**signed_in(options), autocommit=True)
        session.statement_seconds = seconds
        [(backend_pid,)] = session.execute("SELECT pg_backend_pid()")
        if is_pooled(session, backend_pid):
            session.pooled, session.prepare_threshold = True, None
        else:
            session.execute(for_session)
        session.autocommit = False
        return session

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        session = _session_of(connection)
        session.statement_seconds = seconds
        if session.pooled:
            connection.exec_driver_sql(for_transaction)

    event.listen(engine, "handle_error", _leave_a_demoted_server)
    return engine


def extend_deadline(connection: Connection, seconds: float) -> None:
    """Gives each further statement of this transaction more time."""
    connection.exec_driver_sql(f"SET LOCAL statement_timeout = {seconds * 1000:.0f}")
    _session_of(connection).statement_seconds = seconds


class Driver:
    """Runs a transaction's statements on psycopg itself, in half the time that SQLAlchemy takes."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._session = connection, _session_of(connection)
        self._pipeline: ExitStack | None = None

    def execute(self, statement: str, parameters: Mapping[str, object]) -> psycopg.Cursor[Any]:
        try:
            return self._session.execute(statement, parameters, prepare=True)
        except psycopg.Error as error:
            raise self._as_sqlalchemy(error) from None

    def start_pipeline(self) -> None:
        """Statements are then sent without waiting for their answers, so none may return rows."""
        if not self._pipeline:
            self._pipeline = ExitStack()
            self._pipeline.enter_context(self._session.pipeline())

    def finish_pipeline(self) -> None:
        if pipeline := self._pipeline:
            self._pipeline = None
            try:
                pipeline.close()
            except psycopg.errors.PipelineAborted:
                pass  # it only follows the error that is already on its way up
            except psycopg.Error as error:
                raise self._as_sqlalchemy(error) from None

    def _as_sqlalchemy(self, error: psycopg.Error) -> Exception:
        """Like SQLAlchemy, it replaces every connection of the pool when one is lost."""
        lost = self._session.closed or error.sqlstate == _READ_ONLY
        if lost and not self._connection.invalidated:
            self._connection.invalidate(error)
            self._connection.engine.dispose()
        return DBAPIError.instance(None, None, error, psycopg.Error, connection_invalidated=lost)


def _session_of(connection: Connection) -> _Session:
    session = connection.connection.driver_connection
    assert isinstance(session, _Session)
    return session


def _leave_a_demoted_server(context: ExceptionContext) -> None:
    if getattr(context.original_exception, "sqlstate", None) == _READ_ONLY:
        context.is_disconnect = True
