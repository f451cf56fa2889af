"""Writes the generated parts of the manual from the code. Run it with `make docs`.

A part stands between `<!--generated:NAME-->` and `<!--end-->`, where NAME is a function of this module.
"""

import ast
import functools
import inspect
import itertools
import re
from enum import Enum

import typer.main
from fastapi import APIRouter

from bridge.admin.diagnosis import RUNBOOK
from bridge.cli.main import app
from bridge.drain.domain.envelopes import EnvelopeName
from bridge.drain.settings import route_keys as keys
from bridge.drain.settings.bus import BusSettings
from bridge.drain.settings.events import EventSettings
from bridge.drain.settings.headers import HeaderSettings
from bridge.drain.settings.mapping import RequestSettings
from bridge.drain.settings.route import BridgeSettings, LedgerSettings, TickSettings
from bridge.drain.settings.target import TargetSettings
from bridge.jobs.client.connection import QueueConnection
from bridge.jobs.wire import ErrorCode
from bridge.logs import LogSettings
from bridge.outbox.rows import RelaySettings
from bridge.queue.access_settings import QueueAccessSettings
from bridge.queue.api.app import App
from bridge.queue.settings import QueueSettings
from bridge.serving.oidc_settings import OidcSettings
from bridge.up.launch import _UserSettings
from bridge.web.service.settings import WebSettings
from bridge_tasks.settings import CelerySettings
from tests.docs.examples import DOCS

PAGES = [*sorted((DOCS / "reference").glob("*.md")), DOCS / "guides/troubleshoot.md"]

_SETTINGS = {
    "Service Bus": [BusSettings],
    "Reading messages": [RequestSettings, _UserSettings],
    "The pace": [TickSettings, CelerySettings],
    "The target": [TargetSettings, HeaderSettings],
    "Status events": [EventSettings],
    "The ledger": [LedgerSettings],
    "The queue": [QueueSettings, QueueAccessSettings, QueueConnection, RelaySettings],
    "Signing in": [OidcSettings],
    "The page, metrics and logs": [WebSettings, BridgeSettings, LogSettings],
}
_COMMAND_SECTIONS = {"dlq": "Dead letters", "jobs": "Jobs"} | dict.fromkeys(
    ("demo", "up", "run", "drain", "web", "queue", "work", "relay", "bus"), "Services"
)


def generated(page):
    """The text that the page should have."""
    return re.sub(
        r"(?s)(<!--generated:(\w+)-->\n).*?(<!--end-->)",
        lambda part: f"{part[1]}{globals()[part[2]]()}\n{part[3]}",
        page.read_text(),
    )


def settings():
    sections = []
    for title, classes in _SETTINGS.items():
        rows = [
            (f"`{field.alias}`", _default(field.default if not field.default_factory else None), meaning)
            for field, meaning in _described_fields(classes)
            if field.alias
        ]
        sections.append(f"## {title}\n\n{_table(('Name', 'Default', 'Meaning'), rows)}")
    return "\n\n".join(sections)


def route_keys():
    meanings = _docstrings(RequestSettings)
    rows = [
        ("`rules`", meanings["rules"]),
        ("`envelope`", f"{meanings['envelope']} It is one of {_codes(EnvelopeName)}."),
    ]
    by_variable = keys.file_keys({})
    for title, classes in _SETTINGS.items():
        if found := [by_variable[f.alias] for f, _ in _described_fields(classes) if f.alias in by_variable]:
            rows.append((_codes(found), f"See [{title}](settings.md#{anchor(title)})."))
    return _table(("Keys", "Meaning"), rows)


def commands():
    """An option is described where it first appears in its section, and the commonest ones at the top."""
    found = list(_commands(typer.main.get_command(app)))
    described = {}
    sections = {"Services": [], "Messages and routes": [], "Dead letters": [], "Jobs": []}
    common = {_option(each): each for _, command in found for each in command.params if _is_common(each)}
    for name, command in found:
        title = _COMMAND_SECTIONS.get(name.split()[0], "Messages and routes")
        options = [each for each in command.params if not getattr(each, "hidden", False)]
        seen = described.setdefault(title, set(common))
        again = [each for each in options if _option(each) in seen]
        lines = [_option(each) for each in options if each not in again]
        seen.update(lines)
        if again:
            lines.append(f"- {_codes(map(_option_name, again))}: as above.")
        sections[title].append("\n\n".join([f"### {name}", " ".join(command.help.split()), "\n".join(lines)]))
    parts = [f"## {title}\n\n" + "\n\n".join(texts) for title, texts in sections.items()]
    return "\n\n".join(["Many commands share these options:", "\n".join(common), *parts])


def introduction():
    return _openapi()["info"]["description"].strip()


def calls():
    rows = [
        (f"`{method.upper()} {path}`", call["x-role"], " ".join(call["description"].split()))
        for path, methods in _openapi()["paths"].items()
        for method, call in methods.items()
    ]
    return _table(("Call", "Role", "What it does"), rows)


def error_codes():
    return _codes(ErrorCode) + "."


def job_request():
    return _fields("JobRequest")


def policies():
    rows = {}  # they share `key` and `group`
    for policy in ("Concurrency", "Coalesce", "RateLimit"):
        field = re.sub("(?<=.)(?=[A-Z])", "_", policy).lower()
        for name, *rest in _field_rows(policy):
            rows.setdefault((name, *rest), []).append(field)
    return _table(
        ("Policy", "Field", "Default", "Meaning"),
        [("all" if len(names) == 3 else _codes(names), *row) for row, names in rows.items()],
    )


def batch_request():
    return _fields("BatchRequest")


def job():
    """Those fields that only repeat the request are named, but not described again."""
    request = {name: meaning for name, _, meaning in _field_rows("JobRequest")}
    rows = [(name, meaning) for name, _, meaning in _field_rows("Job")]
    same = [name for name, meaning in rows if request.get(name) == meaning]
    own = [(name, meaning) for name, meaning in rows if name not in same]
    return _table(("Field", "Meaning"), [(", ".join(same), "As in its request."), *own])


def work():
    entries = {"finished": "Finished", "crashed": "Crashed", "unstarted": "Unstarted", "renew": "Renewal"}
    rows = [
        (f"`{name}`", *row)
        for name, model in (entries | {"progress": "ProgressReport"}).items()
        for row in _field_rows(model)
        if row[0] not in ("`job_id`", "`attempt`")
    ]
    return "\n\n".join(
        [
            _fields("WorkRequest"),
            "Each report has `job_id` and `attempt`, and these fields:",
            _table(("In", "Field", "Default", "Meaning"), rows),
        ]
    )


def runbook():
    def with_code(text):
        return re.sub(r"\b(BRIDGE|SERVICEBUS)_\w+(=true)?", r"`\g<0>`", text)

    return _table(("Cause", "What to do"), [(each.title, with_code(each.fix)) for each in RUNBOOK.values()])


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _described_fields(classes):
    for owner in classes:
        for name, meaning in _docstrings(owner).items():
            yield owner.model_fields[name], meaning


def _docstrings(owner):
    [definition] = ast.parse(inspect.getsource(owner)).body
    return {
        field.target.id: " ".join(after.value.value.split())
        for field, after in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def _commands(group, *path):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, *path, name)
        else:
            yield " ".join((*path, name)), command


def _is_common(option):
    return option.opts[0] in ("--json", "--yes", "--routes", "--route")


def _option_name(option):
    return option.opts[0] if option.param_type_name == "option" else option.metavar or option.name.upper()


def _option(option):
    value = option.metavar if option.param_type_name == "option" else None
    text = f"- `{' '.join(filter(None, (_option_name(option), value)))}`"
    if option.default is not False and (default := _default(option.default)):
        text += f" ({default})"
    return f"{text}: {option.help}" if getattr(option, "help", None) else text


@functools.cache
def _openapi():
    return App(None, QueueSettings.model_construct(), APIRouter()).api.openapi()


def _fields(model):
    return _table(("Field", "Default", "Meaning"), _field_rows(model))


def _field_rows(model):
    schema = _openapi()["components"]["schemas"][model]
    for name, field in schema["properties"].items():
        default = "required" if name in schema.get("required", ()) else _default(field.get("default"))
        choices = f" It is one of {_codes(field['enum'])}." if "enum" in field else ""
        yield f"`{name}`", default, field["description"] + choices


def _default(value):
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if isinstance(value, tuple):
        return _codes(value)
    return f"`{value}`" if value else ""


def _codes(names):
    return ", ".join(f"`{name}`" for name in names)


def _table(head, rows):
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(generated(page))
