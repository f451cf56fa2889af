"""Databases as a released version left them."""

import shutil
import tempfile
from pathlib import Path

from sqlalchemy import MetaData, insert, select

from bridge.db.migrate import migrate


def restore(engine, revision_file, version_table, rows_by_table):
    """Makes the tables of the first revision, and fills them."""
    with tempfile.TemporaryDirectory() as folder, engine.begin() as connection:
        shutil.copy(revision_file, folder)
        migrate(connection, Path(folder), version_table)
        for name, rows in rows_by_table.items():
            connection.execute(insert(tables(connection)[name]), rows)


def tables(connection):
    metadata = MetaData()
    metadata.reflect(connection, views=True)
    return metadata.tables


def contents(engine):
    with engine.connect() as connection:
        return {
            name: [row._asdict() for row in connection.execute(select(table))]
            for name, table in tables(connection).items()
        }
