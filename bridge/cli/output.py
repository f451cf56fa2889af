"""How operator commands print and ask. Results go to stdout, everything else to stderr."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated, Any

import typer

from bridge.errors import BridgeError

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]

_PIPE_WIDTH = 10_000  # so that a row stays one line for grep


def printable(text: str) -> str:
    """Escapes control characters, so that a terminal shows them instead of obeying them."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def print_json(result: object) -> None:
    """Models, dataclasses and datetimes are converted to JSON too."""
    print(_as_json(result, indent=2))


def print_line(text: str) -> None:
    print(printable(text))


def print_note(text: str) -> None:
    """Prints a remark to stderr, where it does not mix with the result."""
    print(printable(text), file=sys.stderr)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    _print_rows(rows, headers, show_header=True)


def print_fields(fields: Mapping[str, object]) -> None:
    """Prints each name and its value on one line."""
    _print_rows(fields.items(), ("", ""), show_header=False)


def cut(text: str | None, longest: int = 60) -> str | None:
    return text[:longest] + "..." if text and len(text) > longest else text


def format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def confirm(question: str, *, yes: bool) -> None:
    """Returns only if the operator agrees, or already has with `--yes`."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise BridgeError(f"{question} There is no terminal to ask on: pass --yes to confirm")
    typer.confirm(printable(question), abort=True, err=True)


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Shows a bar while stderr is a terminal. Gives a function that advances it by a count."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task(printable(description), total=total)
        yield lambda count: bar.advance(task, count)


def _print_rows(rows: Iterable[Sequence[object]], headers: Sequence[str], *, show_header: bool) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(Text(header), overflow="fold") for header in headers)
    table = Table(*columns, box=None, pad_edge=False, show_header=show_header)
    for row in rows:
        table.add_row(*(Text(printable(_cell(value))) for value in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        print(line.rstrip())


def _cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case datetime():
            return value.isoformat(" ", "seconds")
        case dict() | list():
            return _as_json(value, ensure_ascii=False)
        case _:
            return str(value)


def _as_json(value: object, **options: Any) -> str:
    from pydantic_core import to_jsonable_python

    return json.dumps(value, default=to_jsonable_python, **options)
