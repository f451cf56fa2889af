"""`sbridge dlq`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.admin.time_formats import parse_duration
from bridge.cli import output
from bridge.cli.async_runner import run_quietly
from bridge.cli.output import AsJson, Yes
from bridge.cli.route_options import (
    RouteName,
    RoutesFile,
    chosen_routes,
    on_each_route,
    only_route,
    report,
    route_prefix,
)
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.admin.dead_letters.replay import Replayed
    from bridge.admin.dead_letters.selection import DeadLetterFilter, ReasonGroup, Selected
    from bridge.admin.message_summary import MessageSummary
    from bridge.drain.settings import BridgeSettings

commands = typer.Typer()
dlq = typer.Typer(help="List, replay or purge dead letters.", no_args_is_help=True)
commands.add_typer(dlq, name="dlq")

Reasons = Annotated[list[str] | None, typer.Option("--reason", help="Only with this reason. Repeatable.")]
Ids = Annotated[
    list[str] | None, typer.Option("--id", help="A message id, correlation id or burst tag. Repeatable.")
]
OlderThan = Annotated[str | None, typer.Option(metavar="AGE", help="Only if older than this, as in 7d.")]
NewerThan = Annotated[str | None, typer.Option(metavar="AGE", help="Only if newer than this.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what is selected, and change nothing.")]

_SHOWN = 20
_DESCRIPTION_LENGTH = 100
_OUT_OF_REACH = "another receiver holds them or has taken them; try again in a minute"


@dataclass(frozen=True)
class _Listing:
    selected: int
    exact: bool
    reasons: list["ReasonGroup"]
    messages: list["MessageSummary"]  # the newest


@dlq.command("list")
def list_dead_letters(
    reasons: Reasons = None,
    ids: Ids = None,
    older_than: OlderThan = None,
    newer_than: NewerThan = None,
    limit: Annotated[int, typer.Option(min=0, help="How many to list. All are still counted.")] = _SHOWN,
    routes_file: RoutesFile = None,
    route: RouteName = None,
    as_json: AsJson = False,
) -> None:
    """Count dead letters by reason, and show the newest. It takes no locks."""
    from bridge.admin.dead_letters.selection import select_dead_letters

    routes, selection = chosen_routes(routes_file, route), _filter(reasons, ids, older_than, newer_than)

    async def read(settings: "BridgeSettings") -> _Listing:
        return _listing(await select_dead_letters(settings, selection, advance), limit)

    with output.progress("Reading") as advance:
        results = on_each_route(routes, read)
    report(results, _print_listing, as_json=as_json)
    for name, listing in results.items():
        if isinstance(listing, _Listing) and not listing.exact:
            _warn_of_partitions(route_prefix(name, results))
        if isinstance(listing, _Listing) and listing.selected > limit:
            shown = f"The newest {limit} of {listing.selected} are shown"
            output.print_note(f"{route_prefix(name, results)}{shown}; raise --limit to see more.")


@dlq.command()
def replay(
    reasons: Reasons = None,
    ids: Ids = None,
    older_than: OlderThan = None,
    newer_than: NewerThan = None,
    as_new: Annotated[
        bool, typer.Option("--as-new", help="Submit a CorrelationConflict under a new correlation id.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    routes_file: RoutesFile = None,
    route: RouteName = None,
    as_json: AsJson = False,
) -> None:
    """POST dead letters to the target, and remove those that it accepts."""
    from bridge.admin.dead_letters.replay import Replayed

    settings = only_route(chosen_routes(routes_file, route))
    selected = _select(settings, _filter(reasons, ids, older_than, newer_than))
    letters = selected.letters
    if dry_run:
        return _show_dry_run(selected, as_json, would_be="replayed")
    if letters and not (reasons or ids or older_than or newer_than):
        output.confirm(f"Replay all {len(letters)} dead letters?", yes=yes)
    result = run_quietly(_replay(settings, letters, as_new)) if letters else Replayed(0)
    (output.print_json if as_json else _print_replayed)(result)
    if left := result.selected - result.removed:
        hint = "; --as-new overrides a conflict" if "CorrelationConflict" in result.kept else ""
        why = result.stopped or ("they were not accepted" if result.kept else _OUT_OF_REACH)
        raise BridgeError(f"{left} of {result.selected} were not replayed: {why}{hint}")
    return None


@dlq.command()
def purge(
    reasons: Reasons = None,
    ids: Ids = None,
    older_than: OlderThan = None,
    newer_than: NewerThan = None,
    backup: Annotated[Path | None, typer.Option(help="A new file; by default, in .sbridge/.")] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    routes_file: RoutesFile = None,
    route: RouteName = None,
    as_json: AsJson = False,
) -> None:
    """Write dead letters to a backup file, and then remove them."""
    from bridge.admin.dead_letters import purge as purging

    settings = only_route(chosen_routes(routes_file, route))
    selected = _select(settings, _filter(reasons, ids, older_than, newer_than))
    letters = selected.letters
    if dry_run:
        return _show_dry_run(selected, as_json, would_be="purged")
    path, removed = (backup or purging.default_backup()).expanduser().absolute(), 0
    if letters:
        output.confirm(f"Purge {len(letters)} dead letter(s), after a backup to {path}?", yes=yes)
        with output.progress("Backing up, then purging", 2 * len(letters)) as advance:
            removed = run_quietly(purging.purge(settings, letters, path, advance))
    result = {"selected": len(letters), "removed": removed, "backup": str(path) if letters else None}
    (output.print_json if as_json else output.print_fields)(result)
    if removed < len(letters):
        raise BridgeError(f"{len(letters) - removed} of {len(letters)} were not purged: {_OUT_OF_REACH}")
    return None


def _filter(
    reasons: list[str] | None, ids: list[str] | None, older_than: str | None, newer_than: str | None
) -> "DeadLetterFilter":
    from bridge.admin.dead_letters.selection import DeadLetterFilter

    ages = (None if age is None else parse_duration(age) for age in (older_than, newer_than))
    return DeadLetterFilter(reasons or (), ids or (), *ages)


def _select(settings: "BridgeSettings", selection: "DeadLetterFilter") -> "Selected":
    from bridge.admin.dead_letters.selection import select_dead_letters

    with output.progress("Reading") as advance:
        selected = run_quietly(select_dead_letters(settings, selection, advance))
    if not selected.exact:
        _warn_of_partitions()
    if selection.ids and not selected.letters:
        raise BridgeError("no dead letter matches that --id; `sbridge trace ID` says where it is")
    if selection.reasons and not selected.letters:
        output.print_note("No dead letter matches; `sbridge dlq list` shows which reasons occur.")
    return selected


def _warn_of_partitions(prefix: str = "") -> None:
    from bridge.admin.peeking import PARTITIONS_HIDE

    fix = "run the command again to look for more"
    output.print_note(f"warning: {prefix}the selection may be partial, as {PARTITIONS_HIDE}; {fix}")


async def _replay(settings: "BridgeSettings", letters: list["MessageSummary"], as_new: bool) -> "Replayed":
    from bridge.admin.bridge_state import existing_ledger, read_bridge_state, unused_ledger_warning
    from bridge.admin.dead_letters.replay import Replay
    from bridge.drain.runtime.route import open_route

    async with existing_ledger(settings) as ledger:
        if not (await read_bridge_state(ledger)).known:
            cause = unused_ledger_warning(settings)
            output.print_note(f"warning: only the Idempotency-Key prevents a second job, as {cause}")
    async with open_route(settings) as route:
        with output.progress("Replaying", len(letters)) as advance:
            return await Replay(route, letters, advance, as_new=as_new).run()


def _listing(selected: "Selected", limit: int) -> _Listing:
    from bridge.admin.dead_letters.selection import by_reason

    letters = selected.letters
    newest = sorted(letters, key=lambda letter: (letter.enqueued_at, letter.sequence_number))[::-1][:limit]
    return _Listing(len(letters), selected.exact, by_reason(letters), newest)


def _print_listing(listing: _Listing) -> None:
    if not listing.selected:
        output.print_line("No dead letters match.")
        return
    output.print_table(
        ["reason", "count", "oldest", "newest", "latest description"],
        ([g.reason, g.count, g.oldest_at, g.newest_at, _brief(g.description)] for g in listing.reasons),
    )
    if listing.messages:
        output.print_line("")
        output.print_table(
            ["sent", "message", "correlation", "reason"],
            ([m.enqueued_at, m.message_id, m.correlation_id, m.reason] for m in listing.messages),
        )


def _show_dry_run(selected: "Selected", as_json: bool, would_be: str) -> None:
    (output.print_json if as_json else _print_listing)(_listing(selected, _SHOWN))
    output.print_note(f"{len(selected.letters)} would be {would_be}. Nothing was changed.")


def _print_replayed(result: "Replayed") -> None:
    names = ["selected", "accepted", "duplicates", *(["ignored"] if result.ignored else []), "removed"]
    output.print_fields({name: getattr(result, name) for name in names})
    if result.kept:
        output.print_line("")
        rows = ([reason, count, _brief(result.examples[reason])] for reason, count in result.kept.items())
        output.print_table(["kept because of", "count", "description"], rows)


def _brief(text: str | None) -> str | None:
    return text[:_DESCRIPTION_LENGTH] + "..." if text and len(text) > _DESCRIPTION_LENGTH else text or None
