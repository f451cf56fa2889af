"""`sbridge doctor`."""

import typer

from bridge.cli.async_runner import run_quietly
from bridge.cli.output import AsJson, print_json, print_table
from bridge.errors import BridgeError

commands = typer.Typer()


@commands.command()
def doctor(as_json: AsJson = False) -> None:
    """Check the settings, credentials, entity, database and target. It creates no job."""
    from bridge.admin.doctor import run_checks

    checks = run_quietly(run_checks())
    failed = [check for check in checks if check.result == "failed"]
    if as_json:
        print_json({"passed": not failed, "checks": checks})
    else:
        print_table(["check", "result", "detail"], ([c.name, c.result, c.detail] for c in checks))
    if failed:
        raise BridgeError("; ".join(f"{check.name}: {check.detail}" for check in failed))
