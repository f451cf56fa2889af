"""The lines of JSON that pass between the bridge and the process that has loaded the user's Celery app."""

from typing import Literal

from msgspec import Struct

OPTIONS = {"queue": "queue", "delay": "countdown", "expires": "expires"}  # ours, and those of `apply_async`
FIELDS = ("kind", "args", *OPTIONS)
ONLY_THESE = f"a Celery task takes only {', '.join(FIELDS)}"
LOADED = 0  # the number of the first answer, which says whether the app could be loaded

# Only "send" makes a task. "find" looks for the kind, "check" also at the rest, and "ping" for the broker.
Action = Literal["send", "check", "find", "ping"]


class Call(Struct, array_like=True):
    number: int
    action: Action
    job: str  # a job request, as JSON
    task_id: str
    headers: dict[str, str]


class Answer(Struct, array_like=True):
    number: int
    result: Literal["ok", "refused", "unsent", "unconfirmed"]
    cause: str = ""
