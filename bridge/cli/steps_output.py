"""Prints a job's steps and children."""

import json
from collections.abc import Sequence

from bridge.cli.output import cut, print_line, print_table
from bridge.jobs.steps import ChildJob, Step


def print_steps(steps: Sequence[Step], children: Sequence[ChildJob], *, has_ended: bool) -> None:
    if steps:
        print_table(["step", "status", "at", "result"], (_row(step, has_ended) for step in steps))
    if steps and children:
        print_line("")
    if children:
        print_table(["child", "job", "status"], ([each.kind, each.job_id, each.status] for each in children))


def _row(step: Step, has_ended: bool) -> list[object]:
    result = json.dumps(step.result) if step.status == "succeeded" and step.result is not None else None
    status = "unfinished" if has_ended and step.status == "waiting" else step.status
    return [step.title, status, step.ended_at or step.created_at, cut(result)]
