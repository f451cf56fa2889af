"""Brings the ledger's or the queue's tables up to date. Each has its own revisions and version table."""

import threading
from pathlib import Path

from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, text

from bridge.errors import BridgeError

_MIGRATION_LOCK = 0x5B_B1D6E
_LONGEST_STEP = 3600  # seconds
_ALEMBIC_OP = threading.Lock()  # revisions call `alembic.op`, which all threads of a process share


def current_revision(connection: Connection, revisions: Path, version_table: str) -> str | None:
    """Returns None if the tables do not exist yet. Refuses a revision that this version does not know."""
    context = MigrationContext.configure(connection, opts={"version_table": version_table})
    scripts = ScriptDirectory(revisions, version_locations=[revisions])
    current = context.get_current_revision()
    if current and current not in {script.revision for script in scripts.walk_revisions()}:
        raise BridgeError(f"a newer version has migrated this database ({version_table}); upgrade to it")
    return current


def latest_revision(revisions: Path) -> str | None:
    return ScriptDirectory(revisions, version_locations=[revisions]).get_current_head()


def migrate(connection: Connection, revisions: Path, version_table: str) -> None:
    """Run it as a write. Replicas that start together take turns, and the later ones find nothing to do."""
    if current_revision(connection, revisions, version_table) == latest_revision(revisions):
        return
    scripts = ScriptDirectory(revisions, version_locations=[revisions])
    if connection.dialect.name == "postgresql":
        from bridge.db.postgresql import extend_deadline  # it needs the postgres extra

        extend_deadline(connection, _LONGEST_STEP)
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
    current = current_revision(connection, revisions, version_table)
    context = MigrationContext.configure(connection, opts={"version_table": version_table})
    for script in reversed(list(scripts.iterate_revisions("head", current))):
        with _ALEMBIC_OP, Operations.context(context):
            script.module.upgrade()
        context.stamp(scripts, script.revision)
