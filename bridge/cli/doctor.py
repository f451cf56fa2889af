"""`sbridge doctor`."""

import typer

from bridge.cli.operating import quietly
from bridge.cli.output import AsJson, print_json, print_table
from bridge.errors import BridgeError

commands = typer.Typer()


@commands.command()
def doctor(as_json: AsJson = False) -> None:
    """Check the settings, credentials, entity, database and target. It creates no job."""
    from bridge.admin.doctor import Result, examine

    checks = quietly(examine())
    failed = [check for check in checks if check.result is Result.FAILED]
    if as_json:
        print_json({"passed": not failed, "checks": checks})
    else:
        print_table(["check", "result", ""], ([check.name, check.result, check.detail] for check in checks))
    if failed:
        raise BridgeError("; ".join(f"{check.name}: {check.detail}" for check in failed))
