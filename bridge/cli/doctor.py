"""`sbridge doctor`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import typer

from bridge.cli.output import AsJson, print_table
from bridge.cli.route_options import (
    RouteName,
    RoutesFile,
    chosen_routes,
    on_each_route,
    report,
)
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.admin.doctor import Finding
    from bridge.drain.settings import BridgeSettings

commands = typer.Typer()


@dataclass(frozen=True)
class _Checkup:
    passed: bool
    checks: list["Finding"]


@commands.command()
def doctor(routes_file: RoutesFile = None, route: RouteName = None, as_json: AsJson = False) -> None:
    """Check the settings, credentials, entity, database and target. It creates no job."""
    from bridge.admin.doctor import Finding, run_checks

    async def examine(settings: "BridgeSettings") -> _Checkup:
        checks = await run_checks(settings)
        return _Checkup(not _failures(checks), checks)

    try:
        results = on_each_route(chosen_routes(routes_file, route), examine)
    except BridgeError as error:
        results = {"": _Checkup(False, [Finding("settings", "failed", str(error))])}
    report(results, _print_checks, as_json=as_json, problems=lambda checkup: _failures(checkup.checks))


def _failures(checks: list["Finding"]) -> list[str]:
    return [f"{check.name}: {check.detail}" for check in checks if check.result == "failed"]


def _print_checks(checkup: _Checkup) -> None:
    print_table(["check", "result", "detail"], ([c.name, c.result, c.detail] for c in checkup.checks))
