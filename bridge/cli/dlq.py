"""`sbridge dlq`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli import dlq_output, output
from bridge.cli.async_runner import run_quietly, run_until_stopped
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
from bridge.cli.send import read_bytes
from bridge.errors import BridgeError
from bridge.system_user import system_user
from bridge.time_formats import parse_duration

if TYPE_CHECKING:
    from bridge.admin.dead_letters.index import DeadLetterIndex, DeadLetterListing
    from bridge.admin.dead_letters.replay import Replayed
    from bridge.admin.dead_letters.selection import DeadLetterFilter
    from bridge.admin.message_summary import MessageSummary
    from bridge.admin.progress import Advance
    from bridge.drain.settings import BridgeSettings

commands = typer.Typer()
dlq = typer.Typer(help="List, show, replay or purge dead letters.", no_args_is_help=True)
commands.add_typer(dlq, name="dlq")

Reasons = Annotated[list[str] | None, typer.Option("--reason", help="Only with this reason. Repeatable.")]
Ids = Annotated[
    list[str] | None, typer.Option("--id", help="A message id, correlation id or burst tag. Repeatable.")
]
OlderThan = Annotated[str | None, typer.Option(metavar="AGE", help="Only if older than this, as in 7d.")]
NewerThan = Annotated[str | None, typer.Option(metavar="AGE", help="Only if newer than this.")]
Matching = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Only if the description contains this, in any case.")
]
Group = Annotated[str | None, typer.Option(metavar="ID", help="Only this group of `dlq list`.")]
Where = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FIELD=VALUE",
        help="Only if a rule's field has this value, as in payload.customer=7. Repeatable.",
    ),
]
SequenceNumber = Annotated[int | None, typer.Option(help="Only this one, where several share an id.")]
Backup = Annotated[Path | None, typer.Option(help="A new file; by default, in .sbridge/.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what is selected, and change nothing.")]

_SHOWN = 20
_SHOWN_BYTES = 16 * 1024
_OUT_OF_REACH = "another receiver holds them or has taken them; try again in a minute"


@dlq.command("list")
def list_dead_letters(
    reasons: Reasons = None,
    ids: Ids = None,
    matching: Matching = None,
    group: Group = None,
    where: Where = None,
    older_than: OlderThan = None,
    newer_than: NewerThan = None,
    limit: Annotated[int, typer.Option(min=0, help="How many to list. All are still counted.")] = _SHOWN,
    routes_file: RoutesFile = None,
    route: RouteName = None,
    as_json: AsJson = False,
) -> None:
    """Count dead letters by reason and by description, and show the newest. It takes no locks."""
    routes = chosen_routes(routes_file, route)
    selection = _filter(reasons, ids, older_than, newer_than, matching, group, where)

    async def read_listing(settings: "BridgeSettings") -> "DeadLetterListing":
        index, meant = await _read_index(settings, selection, advance)
        return index.listing(meant, limit=limit)

    with output.progress("Reading") as advance:
        results = on_each_route(routes, read_listing)
    report(results, dlq_output.print_listing, as_json=as_json)
    for name, listing in results.items():
        if isinstance(listing, BridgeError):
            continue
        if not listing.exact:
            _warn_of_partitions(route_prefix(name, results))
        if listing.selected > limit:
            shown = f"The newest {limit} of {listing.selected} are shown"
            output.print_note(f"{route_prefix(name, results)}{shown}; raise --limit to see more.")


@dlq.command()
def show(
    wanted: Annotated[str, typer.Argument(metavar="ID", help="A message id or correlation id.")],
    sequence_number: SequenceNumber = None,
    save_body: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the whole body to this new file.")
    ] = None,
    routes_file: RoutesFile = None,
    route: RouteName = None,
    as_json: AsJson = False,
) -> None:
    """Show a dead letter with its properties and its body. It takes no locks."""
    from bridge.admin.dead_letters.detail import read_dead_letters
    from bridge.admin.dead_letters.selection import DeadLetterFilter

    settings = only_route(chosen_routes(routes_file, route))
    found = _select(settings, DeadLetterFilter(ids=[wanted], sequence_number=sequence_number))
    if save_body:
        _require_one(found)
    letters = run_quietly(read_dead_letters(settings, [each.sequence_number for each in found[:_SHOWN]]))
    if not letters:
        raise BridgeError("it has just left the dead-letter queue")
    if save_body:
        _save(letters[0].body, save_body.expanduser())
    if as_json:
        output.print_json({"selected": len(found), "messages": list(map(dlq_output.as_json, letters))})
    else:
        dlq_output.print_dead_letters(letters, _SHOWN_BYTES)
    if len(found) > _SHOWN:
        output.print_note(f"The first {_SHOWN} of {len(found)} are shown; give a message id to see another.")


@dlq.command()
def replay(
    reasons: Reasons = None,
    ids: Ids = None,
    matching: Matching = None,
    group: Group = None,
    where: Where = None,
    sequence_number: SequenceNumber = None,
    older_than: OlderThan = None,
    newer_than: NewerThan = None,
    body: Annotated[
        str | None, typer.Option(metavar="FILE", help="Replay the one dead letter of --id with this body.")
    ] = None,
    backup: Annotated[
        Path | None, typer.Option(help="With --body, a new file for the original; by default, in .sbridge/.")
    ] = None,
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
    from bridge.admin.dead_letters.selection import EVERY_DEAD_LETTER

    settings = only_route(chosen_routes(routes_file, route))
    selection = _filter(reasons, ids, older_than, newer_than, matching, group, where, sequence_number)
    if body is not None and not ids and sequence_number is None:
        raise BridgeError("--body replaces the body of one dead letter: name it with --id")
    if backup and body is None:
        raise BridgeError("--backup is for --body; a plain replay removes only what the target has taken")
    new_body = None if body is None else read_bytes(body)
    if dry_run:
        return _show_dry_run(settings, selection, as_json, would_be="replayed")
    letters = _select(settings, selection)
    if letters and selection == EVERY_DEAD_LETTER:
        output.confirm(f"Replay all {len(letters)} dead letters?", yes=yes)
    result = _replay(settings, selection, letters, new_body, backup, as_new) if letters else Replayed(0)
    (output.print_json if as_json else dlq_output.print_replayed)(result)
    if left := result.selected - result.removed:
        hint = "; --as-new overrides a conflict" if "CorrelationConflict" in result.kept else ""
        why = result.stopped or ("they were not accepted" if result.kept else _OUT_OF_REACH)
        raise BridgeError(f"{left} of {result.selected} were not replayed: {why}{hint}")
    return None


@dlq.command()
def purge(
    reasons: Reasons = None,
    ids: Ids = None,
    matching: Matching = None,
    group: Group = None,
    where: Where = None,
    sequence_number: SequenceNumber = None,
    older_than: OlderThan = None,
    newer_than: NewerThan = None,
    backup: Backup = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    routes_file: RoutesFile = None,
    route: RouteName = None,
    as_json: AsJson = False,
) -> None:
    """Write dead letters to a backup file, and then remove them."""
    from bridge.admin.dead_letters import purge as purging
    from bridge.admin.dead_letters.sweep import Removal

    settings = only_route(chosen_routes(routes_file, route))
    selection = _filter(reasons, ids, older_than, newer_than, matching, group, where, sequence_number)
    if dry_run:
        return _show_dry_run(settings, selection, as_json, would_be="purged")
    letters, path = _select(settings, selection), _backup_path(backup)
    if letters:
        output.confirm(f"Purge {len(letters)} dead letter(s), after a backup to {path}?", yes=yes)
    with output.progress("Backing up, then purging", 2 * len(letters)) as advance:
        removal, saved = Removal(advance, who=system_user(), filters=str(selection)), None
        if letters:
            saved = run_until_stopped(purging.purge(settings, letters, path, removal), removal.stop)
    fields = {"selected": len(letters), "removed": removal.removed, "backup": saved}
    (output.print_json if as_json else output.print_fields)(fields)
    if left := len(letters) - removal.removed:
        raise BridgeError(f"{left} of {len(letters)} were not purged: {removal.stopped or _OUT_OF_REACH}")
    return None


def _filter(
    reasons: list[str] | None,
    ids: list[str] | None,
    older_than: str | None,
    newer_than: str | None,
    matching: str | None,
    group: str | None,
    where: list[str] | None,
    sequence_number: int | None = None,
) -> "DeadLetterFilter":
    from bridge.admin.dead_letters.selection import DeadLetterFilter

    older, newer = (None if age is None else parse_duration(age) for age in (older_than, newer_than))
    return DeadLetterFilter(
        reasons or (), ids or (), older, newer, matching, group, sequence_number, where or ()
    )


async def _read_index(
    settings: "BridgeSettings", selection: "DeadLetterFilter", advance: "Advance"
) -> tuple["DeadLetterIndex", "DeadLetterFilter"]:
    """Also returns the selection with its reasons spelt as the dead letters spell them."""
    from bridge.admin.dead_letters.index import DeadLetterIndex
    from bridge.admin.dead_letters.where import KeptMessages

    with closing(KeptMessages(settings)) as kept:
        index = DeadLetterIndex(settings, kept=kept if selection.conditions else None)
        await index.read(advance)
        await index.check(selection)
    return index, selection.with_reasons_among({letter.reason for letter in index.select()})


def _select(settings: "BridgeSettings", selection: "DeadLetterFilter") -> list["MessageSummary"]:
    index, meant = _search(settings, selection)
    return index.select(meant)


def _show_dry_run(
    settings: "BridgeSettings", selection: "DeadLetterFilter", as_json: bool, would_be: str
) -> None:
    index, meant = _search(settings, selection)
    listing = index.listing(meant, limit=_SHOWN)
    if as_json or listing.selected:
        (output.print_json if as_json else dlq_output.print_listing)(listing)
    output.print_note(f"{listing.selected} would be {would_be}. Nothing was changed.")


def _search(
    settings: "BridgeSettings", selection: "DeadLetterFilter"
) -> tuple["DeadLetterIndex", "DeadLetterFilter"]:
    """Reads every dead letter, and tells the operator if the selection is partial or empty."""
    with output.progress("Reading") as advance:
        index, selection = run_quietly(_read_index(settings, selection, advance))
    if index.partitioned:
        _warn_of_partitions()
    found = index.select(selection)
    if not found and (selection.ids or selection.sequence_number is not None):
        raise BridgeError("no dead letter matches that id; `sbridge trace ID` says where it is")
    if not found and (
        selection.reasons or selection.where or (selection.matching, selection.group) != (None, None)
    ):
        output.print_note(settings.advice("No dead letter matches; `sbridge dlq list` shows what there is."))
    return index, selection


def _warn_of_partitions(prefix: str = "") -> None:
    from bridge.drain.bus.peeker import PARTITIONS_HIDE

    fix = "run the command again to look for more"
    output.print_note(f"warning: {prefix}the selection may be partial, as {PARTITIONS_HIDE}; {fix}")


def _require_one(letters: list["MessageSummary"]) -> None:
    if len(letters) > 1:
        fix = "choose one with --sequence-number, which `sbridge dlq show ID` shows"
        raise BridgeError(f"{len(letters)} dead letters have that id: {fix}")


def _backup_path(given: Path | None) -> Path:
    from bridge.admin.dead_letters.backup import default_backup

    return given.expanduser().absolute() if given else default_backup()


def _save(body: bytes, path: Path) -> None:
    from bridge.admin.dead_letters.backup import new_private_file

    try:
        with new_private_file(path) as file:
            file.write(body)
    except OSError as error:
        raise BridgeError(f"cannot write {path}: {error.strerror}") from None


def _replay(
    settings: "BridgeSettings",
    selection: "DeadLetterFilter",
    letters: list["MessageSummary"],
    body: bytes | None,
    backup: Path | None,
    as_new: bool,
) -> "Replayed":
    from bridge.admin.dead_letters.replay import audited_replay, replay_warning
    from bridge.admin.dead_letters.sweep import Removal

    if warning := run_quietly(replay_warning(settings)):
        output.print_note(f"warning: {warning}")
    if body is not None:
        _require_one(letters)
    with output.progress("Replaying", len(letters)) as advance:
        removal = Removal(advance, on_holdup=_note_holdup, who=system_user(), filters=str(selection))
        work = audited_replay(settings, letters, _backup_path(backup), removal, as_new=as_new, body=body)
        return run_until_stopped(work, removal.stop)


def _note_holdup(why: str | None) -> None:
    output.print_note(f"Held up: {why}" if why else "Going on.")
