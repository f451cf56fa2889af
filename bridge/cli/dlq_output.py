"""How `sbridge dlq` prints dead letters and its results."""

import base64
from dataclasses import asdict
from typing import TYPE_CHECKING

from bridge.cli.output import cut, print_fields, print_line, print_note, print_table

if TYPE_CHECKING:
    from bridge.admin.dead_letters.detail import BodyView, DeadLetter
    from bridge.admin.dead_letters.index import DeadLetterListing
    from bridge.admin.dead_letters.replay import Replayed

_DESCRIPTION_LENGTH = 100
_MOST_GROUPS = 50
_BINARY_BYTES = 512
_BYTES_PER_LINE = 16
_LABELS = {"message_id": "message", "group_id": "session", "reply_to_group_id": "reply to session"}


def print_listing(listing: "DeadLetterListing") -> None:
    if not listing.selected:
        print_line("No dead letters match.")
        return
    print_table(
        ["reason", "count", "oldest", "newest", "latest description"],
        ([g.reason, g.count, g.oldest_at, g.newest_at, _brief(g.description)] for g in listing.reasons),
    )
    print_line("")
    print_table(
        ["group", "reason", "count", "description"],
        ([g.id, g.reason, g.count, _brief(g.pattern)] for g in listing.groups[:_MOST_GROUPS]),
    )
    if len(listing.groups) > _MOST_GROUPS:
        print_note(
            f"The largest {_MOST_GROUPS} of {len(listing.groups)} groups are shown; --json has them all."
        )
    if listing.messages:
        print_line("")
        print_table(
            ["sent", "message", "correlation", "reason"],
            ([m.enqueued_at, m.message_id, m.correlation_id, m.reason] for m in listing.messages),
        )


def print_replayed(result: "Replayed") -> None:
    names = ["selected", "accepted", "duplicates", "ignored", "removed", "job_id", "backup"]
    values = {name: getattr(result, name) for name in names}
    print_fields(
        {
            n.replace("_", " "): value
            for n, value in values.items()
            if value or n not in ("ignored", "job_id", "backup")
        }
    )
    if result.kept:
        print_line("")
        rows = ([reason, count, cut(result.examples[reason], 300)] for reason, count in result.kept.items())
        print_table(["kept because of", "count", "description"], rows)


def as_json(letter: "DeadLetter") -> dict[str, object]:
    """The body has the form that it has in a backup."""
    view = letter.view()
    return asdict(letter.summary) | {
        "group": letter.group,
        "properties": letter.properties,
        "application_properties": letter.application_properties,
        "body": {"base64": view.text} if view.binary else view.text,
    }


def print_dead_letters(letters: list["DeadLetter"], most_bytes: int) -> None:
    from bridge.admin.dead_letters.record import ADDED_BY_THE_BROKER

    for letter in letters:
        if letter is not letters[0]:
            print_line("")
        summary = letter.summary
        fields: dict[str, object] = {
            "message": summary.message_id,
            "correlation": summary.correlation_id,
            "sequence number": summary.sequence_number,
            "sent": summary.enqueued_at,
            "deliveries": summary.delivery_count,
            "reason": summary.reason,
            "description": summary.description,
            "group": letter.group,
        }
        own = {_LABELS.get(name, name.replace("_", " ")): value for name, value in letter.properties.items()}
        if own.get("correlation id") == summary.correlation_id:
            del own["correlation id"]
        print_fields(fields | {name: value for name, value in own.items() if name not in fields})
        print_line("")
        if rows := [
            each for each in letter.application_properties.items() if each[0] not in ADDED_BY_THE_BROKER
        ]:
            print_table(["property", "value"], rows)
            print_line("")
        view = letter.view(most_bytes)
        _print_body(letter.view(_BINARY_BYTES) if view.binary else view)


def _print_body(view: "BodyView") -> None:
    """Every line is indented, so that a body cannot pass for the command's own output."""
    print_line(f"body ({view.size:,} bytes{', binary' if view.binary else ''})")
    if view.binary:
        data = base64.b64decode(view.text)
        lines = [_hex_line(data[at : at + _BYTES_PER_LINE]) for at in range(0, len(data), _BYTES_PER_LINE)]
    else:
        lines = view.text.replace("\r\n", "\n").expandtabs(4).split("\n")
    for line in lines:
        print_line(f"  {line}")
    if view.truncated:
        print_note("Only the start of the body is shown; --save-body FILE or --json gives all of it.")


def _hex_line(data: bytes) -> str:
    letters = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in data)
    return f"{data.hex(' '):{3 * _BYTES_PER_LINE}} {letters}"


def _brief(text: str | None) -> str | None:
    return cut(text, _DESCRIPTION_LENGTH) or None
