"""Figures, their targets, and the table that shows them."""

import sys
from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Row:
    measure: str
    figure: str
    beside: str = ""
    ratio: str = ""
    target: str = ""
    holds: bool | None = None  # None if it has no target


def compared(measure, figure, other, other_figure, at_least=None):
    ratio = figure / other_figure
    target = (f"{at_least:g}x or more", ratio >= at_least) if at_least else ()
    return Row(measure, f"{figure:,.0f}/s", f"{other}: {other_figure:,.0f}/s", f"{ratio:.2f}x", *target)


def cost(measure, milliseconds, other, other_milliseconds, at_most=None):
    ratio = milliseconds / other_milliseconds
    target = (f"{at_most:g}x or less", ratio <= at_most) if at_most else ()
    return Row(
        measure, f"{milliseconds:.2f} ms", f"{other}: {other_milliseconds:.2f} ms", f"{ratio:.2f}x", *target
    )


def at_least(measure, rate, least):
    return Row(measure, f"{rate:,.0f}/s", target=f"{least:,}/s or more", holds=rate >= least)


def bounded(measure, figure, unit, under):
    return Row(measure, f"{figure:,.1f} {unit}", target=f"under {under:,} {unit}", holds=figure < under)


def skipped(reason):
    return Row(reason, "skipped")


def failed(problem):
    return Row(str(problem).partition("\n")[0], "not measured", holds=False)


def table(rows):
    verdicts = {True: "yes", False: "NO", None: ""}
    lines = [
        ["Case", "Measure", "Figure", "Beside", "Ratio", "Target", "Holds"],
        ["---"] * 7,
        *([case, *astuple(row)[:-1], verdicts[row.holds]] for case, row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def progress(text):
    print(text, file=sys.stderr, flush=True)
