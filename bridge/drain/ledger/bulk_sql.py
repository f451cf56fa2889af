"""Many rows in one statement, as one JSON parameter or one JSON result.

The statement's text never varies, so it is compiled once, and the writer thread waits for the GIL once
instead of once a row.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, CursorResult, Double, Select, TextClause, func, select, text

from bridge import exact_json

Rows = Sequence[Sequence[Any]]


def execute_with_rows(
    connection: Connection, statement: str, columns: str, rows: Rows, values: Mapping[str, Any]
) -> int:
    """As `query_with_rows`, for a statement that writes. Returns how many rows it changed."""
    return query_with_rows(connection, statement, columns, rows, values).rowcount if rows else 0


def query_with_rows(
    connection: Connection, statement: str, columns: str, rows: Rows, values: Mapping[str, Any]
) -> CursorResult[Any]:
    """`{given}` in the statement is a table of `rows` with `columns` ("name type, ...")."""
    compiled = _with_given(statement, columns, connection.dialect.name)
    return connection.execute(compiled, {"rows": exact_json.dumps(rows).decode(), **values})


def fetch_rows(connection: Connection, query: Select[Any]) -> Rows:
    """The query's rows, in no promised order. SQLite's driver would give up the GIL for each one."""
    if connection.dialect.name == "postgresql":
        return connection.execute(query).all()
    # Without `quote`, a float would lose its last digits.
    fields = (func.json(func.quote(c)) if isinstance(c.type, Double) else c for c in query.subquery().c)
    found = connection.execute(select(func.json_group_array(func.json_array(*fields)))).scalar_one()
    rows: list[list[Any]] = exact_json.loads(found)
    return rows


@cache
def _with_given(statement: str, columns: str, dialect: str) -> TextClause:
    named = enumerate(column.split() for column in columns.split(","))
    if dialect == "postgresql":
        fields = (f"CAST(value ->> {n} AS {kind}) AS {name}" for n, (name, kind) in named)
        source = "jsonb_array_elements(CAST(:rows AS jsonb))"
    else:
        fields = (f"json_extract(value, '$[{n}]') AS {name}" for n, (name, _) in named)
        source = "json_each(:rows)"
    return text(statement.format(given=f"(SELECT {', '.join(fields)} FROM {source}) AS given"))
