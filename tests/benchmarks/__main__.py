"""`python -m tests.benchmarks [CASE ...]`: prints a table, and exits 0 only if every target holds."""

import argparse
import asyncio
import signal
import sys

import uvloop

from tests.benchmarks import (
    bridge_cases,
    event_cases,
    fitting_cases,
    footprint,
    growth,
    queue_cases,
    report,
    tracing,
    turn_cases,
    views,
    waiting_cases,
    whole_path,
)
from tests.benchmarks.stage import CannotMeasure, Stage

GROUPS = {
    "whole": whole_path.CASES,
    "bridge": bridge_cases.CASES,
    "events": event_cases.CASES,
    "queue": queue_cases.CASES,
    "turns": turn_cases.CASES,
    "fitting": fitting_cases.CASES,
    "waiting": waiting_cases.CASES,
    "tracing": tracing.CASES,
    "growth": growth.CASES,
    "views": views.CASES,
    "memory": footprint.MEMORY_CASES,
    "idle": footprint.IDLE_CASES,
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}


def read_options():
    parser = argparse.ArgumentParser(
        "python -m tests.benchmarks",
        epilog="\n".join(f"{group}: {' '.join(cases)}" for group, cases in GROUPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="a case or a group, as listed below (default: all)")
    add("--repeats", type=int, help="a figure is the median of this many runs (default: 3, or 9 brief ones)")
    add("--scale", type=float, default=1, help="multiplies every size (default: 1)")
    add("--quick", action="store_true", help="one run at a tenth of the size: a check, not a measurement")
    add("--database", choices=["postgresql", "sqlite"], help="only this one (default: as each case says)")
    add("--against", metavar="SBRIDGE", help="the `sbridge` program of an earlier version, to compare with")
    add("--connection-string", help="a bus for the bridge's rates, in place of the local one")
    add(
        "--entity", default="benchmark", help="an empty queue there, used by nobody else (default: benchmark)"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in GROUPS | CASES]:
        parser.error(f"no case or group is named {', '.join(unknown)}; --help lists them")
    if (options.repeats is not None and options.repeats < 1) or options.scale <= 0:
        parser.error("--repeats and --scale must be above 0")
    if options.quick:
        options.repeats, options.scale = 1, 0.1
    return options


async def measure(options, rows):
    # So that SIGTERM, like Ctrl-C, leaves no process behind.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    names = dict.fromkeys(case for name in options.cases or GROUPS for case in GROUPS.get(name, [name]))
    with Stage(options) as stage:
        for name in names:
            report.progress(name)
            try:
                async with stage.scene():
                    async for row in CASES[name](stage):
                        rows.append((name, row))
            except CannotMeasure as problem:
                report.progress(f"  {problem}")
                rows.append((name, report.failed(problem)))


def main():
    options, rows = read_options(), []
    try:
        uvloop.run(measure(options, rows))
    finally:
        print(report.table(rows))
    return any(row.holds is False for _, row in rows)


if __name__ == "__main__":
    sys.exit(main())
