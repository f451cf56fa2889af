"""`sbridge trace`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.async_runner import run_quietly
from bridge.cli.output import AsJson, print_line, print_note
from bridge.cli.route_options import RouteName, RoutesFile, chosen_routes, on_each_route, report, route_prefix
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.admin.story import Entry

commands = typer.Typer()


@commands.command()
def trace(
    wanted: Annotated[str, typer.Argument(metavar="ID", help="A correlation, message or job id.")],
    routes_file: RoutesFile = None,
    route: RouteName = None,
    as_json: AsJson = False,
) -> None:
    """Show everything under an id: each message, its tries, its jobs, and what those led to."""
    from bridge.admin import trace as tracing
    from bridge.cli.queue_client import known_queue

    routes = chosen_routes(routes_file, route)
    queue = run_quietly(tracing.search_queue(known_queue(), wanted))
    results = on_each_route(routes, lambda settings: tracing.trace(settings, wanted, queue))
    traces = {name: each for name, each in results.items() if not isinstance(each, BridgeError)}
    jobs = tracing.other_jobs(queue, traces.values())
    if not as_json:
        for note in (
            *queue.notes,
            *(route_prefix(n, results) + t for n, each in traces.items() for t in each.notes),
        ):
            print_note(f"note: {note}")
        _print_tree(jobs)
    report(
        results,
        lambda found: _print_tree(found.story),
        as_json=as_json,
        problems=lambda found: found.errors[:1],
        has_content=lambda found: bool(found.story),
        beside={"queue": {"jobs": jobs, "searched": queue.searched, "notes": queue.notes}},
    )
    if not (jobs or any(each.story for each in traces.values())):
        places = ", ".join(
            dict.fromkeys(place for each in (*traces.values(), queue) for place in each.searched)
        )
        raise BridgeError(
            f"nothing was found under {wanted!r} in {places or 'any place'}; ids are compared exactly"
        )


def _print_tree(entries: Sequence["Entry"]) -> None:
    for entry in entries:
        for line in _lines(entry, "", ""):
            print_line(line)
        print_line("")


def _lines(entry: "Entry", first: str, rest: str) -> Iterator[str]:
    """`first` begins the entry's own line, and `rest` each line below it."""
    yield first + _words(entry)
    if entry.why:
        yield f"{rest}{'│' if entry.below else ' '} {entry.why}"
    for each in entry.below:
        branch, trunk = ("└ ", "  ") if each is entry.below[-1] else ("├ ", "│ ")
        yield from _lines(each, rest + branch, rest + trunk)


def _words(entry: "Entry") -> str:
    what = entry.what.replace("_", " ") + (f" ({entry.detail})" if entry.detail else "")
    when = f"{entry.at:%Y-%m-%d %H:%M:%S} UTC" if entry.at else None
    if entry.stage == "bus" and entry.what == "sent":
        words = [
            "message",
            entry.message_id,
            entry.name,
            f"sent {when}",
            f"correlation {entry.correlation_id}",
        ]
    elif entry.stage in ("bus", "try", "verdict", "action"):
        words = [what, when]
    else:
        words = [entry.stage, entry.name, what, entry.job_id, when]
    return "  ".join(filter(None, words))
