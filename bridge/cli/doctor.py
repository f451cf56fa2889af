"""`sbridge doctor`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.output import AsJson, print_table
from bridge.cli.route_options import RouteName, RoutesFile, chosen_routes, on_each_route, only_route, report
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.admin.doctor import Finding
    from bridge.drain.settings import BridgeSettings, Routes

commands = typer.Typer()

Live = Annotated[
    str | None,
    typer.Option(metavar="QUEUE", help="Instead, test the broker's behaviour on this empty scratch queue."),
]


@dataclass(frozen=True)
class _Checkup:
    passed: bool
    checks: list["Finding"]


@commands.command()
def doctor(
    live: Live = None, routes_file: RoutesFile = None, route: RouteName = None, as_json: AsJson = False
) -> None:
    """Check the settings, credentials, entity, database and target. It creates no job."""
    from bridge.admin.doctor import Finding, run_checks
    from bridge.admin.live_checks import run_live_checks
    from bridge.admin.scratch_queue import scratch_settings

    async def examine(settings: "BridgeSettings") -> _Checkup:
        checks = await (run_checks(settings, routes_file) if live is None else run_live_checks(settings))
        return _Checkup(not _failures(checks), checks)

    try:
        routes = chosen_routes(routes_file, route)
        if live is not None:
            every_route = chosen_routes(routes_file, None).values()
            routes = {"": scratch_settings(_one_namespace(routes), live, every_route)}
        results = on_each_route(routes, examine)
    except BridgeError as error:
        results = {"": _Checkup(False, [Finding("settings", "failed", str(error))])}
    report(results, _print_checks, as_json=as_json, problems=lambda checkup: _failures(checkup.checks))


def _one_namespace(routes: "Routes") -> "BridgeSettings":
    first, *others = routes.values()
    return first if all(other.namespace == first.namespace for other in others) else only_route(routes)


def _failures(checks: list["Finding"]) -> list[str]:
    return [f"{check.name}: {check.detail}" for check in checks if check.result == "failed"]


def _print_checks(checkup: _Checkup) -> None:
    print_table(["check", "result", "detail"], ([c.name, c.result, c.detail] for c in checkup.checks))
