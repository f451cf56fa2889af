"""All that a viewer may call, filter by and see. Whatever is not listed here is refused, or becomes null.

So a field that is added to an answer stays hidden until someone has decided that no user's data can be in it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from bridge import exact_json
from bridge.serving.errors import HttpError

# For each field: True shows it whole, a shape shows its parts, and a function gives what is shown instead.
Shape: TypeAlias = "Mapping[str, bool | Shape | Callable[[Any], Any]]"

_HIDDEN = "(hidden)"
_OTHER = "Other"
# Any program can dead-letter a message with a reason of its own, so only ours and the broker's are codes.
_DEAD_LETTER_CODE = re.compile(
    r"Rejected\d{3}|MalformedMessage|NoMatchingRule|CorrelationConflict|MaxDeliveryCountExceeded"
    r"|TTLExpiredException|HeaderSizeExceeded|MaxTransferHopCountExceeded|\(none\)"
)


def _fields(names: str, **others: Any) -> Shape:
    return {**dict.fromkeys(names.split(), True), **others}


def _always(value: Any) -> Callable[[Any], Any]:
    return lambda _: value


def _code(reason: str) -> str:
    """A job's reason begins with its code."""
    return reason.partition(":")[0]


def _dead_letter_code(reason: str) -> str:
    return reason if _DEAD_LETTER_CODE.fullmatch(reason) else _OTHER


def _reasons(reasons: list[dict[str, Any]]) -> list[dict[str, Any]]:
    counts = Counter[str]()
    for each in reasons:
        counts[_dead_letter_code(each["reason"])] += each["count"]
    return [{"reason": code, "count": count} for code, count in counts.most_common()]


def _entries(entries: list[dict[str, Any]]) -> Any:
    def own(entry: dict[str, Any]) -> dict[str, str | None]:
        detail = entry["detail"] if entry["stage"] in ("try", "verdict", "action") else None
        if entry["what"] == "dead-lettered":
            detail = _dead_letter_code(_code(entry["detail"]))
        return {"detail": detail, "name": entry["name"] if entry["stage"] == "job" else None}

    shape = _fields("at stage what why correlation_id message_id job_id sequence_number", below=_entries)
    return [_shown(entry, shape) | own(entry) for entry in entries]


_NONE, _TEXT = _always([]), _always(_HIDDEN)
_PROGRESS = _fields("fraction")
_WAITS_FOR = _fields("children until", signals=lambda names: [_HIDDEN] * len(names))
_COUNTS = "total_jobs pending_jobs completed_jobs failed_jobs ended progress_percentage"
_BATCH = _fields(f"batch_id status reason created_at ended_at {_COUNTS}", metadata=_always({}))
_COMMON = (
    "job_id kind queue status attempt priority max_attempts timeout error_type cancelling batch_id parent_id"
)
_JOB = _fields(
    f"{_COMMON} correlation_id has_concurrency_limit has_rate_limit suspect crashed "
    "created_at run_at started_at ended_at",
    args=_always({}),
    calls=_NONE,
    trace_links=_NONE,
    reason=_code,
    progress=_PROGRESS,
    waits_for=_WAITS_FOR,
    callback_of=_BATCH,
)
_ATTEMPT = _fields("attempt worker error_type started_at ended_at")
_STEP = _fields(
    "position type number status child_id child_kind until attempt created_at ended_at", name=_TEXT
)
_CHILD = _fields("job_id kind status")
_ACTION = _fields("id at who via action subject count")
_STEPS = _fields("", steps=_STEP, children=_CHILD, actions=_ACTION)

_STORY: Shape = _fields(
    "job_id kind status created_at ended_at error_type holdups destination cut",
    reason=_code,
    steps=_STEP,
    actions=_ACTION,
    children=lambda children: _shown(children, _STORY),
)
_KEY = _fields(
    "limit held blocked", key=_TEXT, group=_TEXT, holders=_fields("job_id kind status queue paused")
)
_WHY = {**_KEY, **_fields("cause text until")}
_JOB_ON_THE_PAGE = _fields(
    f"{_COMMON} failures worker created_at started_at due_at ended_at expires_at callback_of correlation_ids",
    reason=_code,
    progress=_PROGRESS,
    waits_for=_WAITS_FOR,
    errors={**_ATTEMPT, "error": _TEXT},
    waiting=_WHY,
)
_JOB_IN_A_LIST = _fields(f"{_COMMON} created_at ended_at", args=_TEXT, progress=_PROGRESS)
_BATCH_ON_THE_PAGE = {**_BATCH, "metadata": _always("{}")}

_ROUTE = "name entity age reading_for error"
_STATUS = _fields(
    """entity backlog backlog_exact oldest_age_seconds dead_letters dead_letters_exact paused last_tick_at
    recent_outcomes rate_per_second minutes unknown errors""",
    gate=_fields("state reason since retry_after_seconds"),
    replicas=_fields("name"),
    events=_fields("unpublished lag_seconds error open_jobs"),
)
_CAUSE = _fields("code title what fix slows messages at_least since")
_PART = _fields(_ROUTE, status=_STATUS)
_OPERATION = _fields(
    "id verb route steps started_at ended_at count removed only edited stopping duplicates ignored "
    "holdup job_id message",
    subject=_always("dead letters"),
    kept=lambda kept: [[_dead_letter_code(reason), count, None] for reason, count, _ in kept],
)
_LETTER = _fields(
    "sequence_number message_id correlation_id enqueued_at delivery_count", reason=_dead_letter_code
)
_LETTERS = _fields(
    f"{_ROUTE} total indexed complete partitioned next_cursor",
    reasons=_reasons,
    groups=_NONE,
    messages=_LETTER,
)
_OPENED_LETTER = {**_LETTER, "properties": _NONE, "application_properties": _NONE}

_FOUND = _fields("name entity searched notes errors unfinished", story=_entries)

_ID = "[^/]+"
_CALLS: dict[str, Shape] = {
    "/v1/jobs": _fields("", jobs=_JOB),
    f"/v1/jobs/{_ID}": _JOB,
    f"/v1/jobs/{_ID}/attempts": _fields("", attempts=_ATTEMPT),
    f"/v1/jobs/{_ID}/steps": _STEPS,
    f"/v1/jobs/{_ID}/story": _STORY,
    "/v1/stories": _fields("cut", stories=_STORY),
    "/v1/batches": _fields("", batches=_BATCH),
    f"/v1/batches/{_ID}": _BATCH,
    "/v1/stats": _fields("jobs queues paused"),
    "/v1/workers": _fields("", workers=_fields("name takes running seen_at live")),
    "/(v1|page)/audit": _fields("errors", actions=_ACTION),
    "/page/overview": _fields("jobs oldest queues queue_count minutes ever workers worker_count"),
    "/page/jobs": _fields("total queues kinds", jobs=_JOB_IN_A_LIST),
    f"/page/jobs/{_ID}": {**_JOB_ON_THE_PAGE, **_STEPS},
    "/page/tenants": _fields("tenant_count", tenants=_fields("ready blocked due_since")),
    "/page/keys": _fields("", keys=_KEY),
    "/page/batches": _fields("", batches=_BATCH_ON_THE_PAGE),
    f"/page/batches/{_ID}": _BATCH_ON_THE_PAGE,
    "/page/recurring": _fields("", recurring=_fields("kind cron timezone next_at next_in_zone")),
    "/page/routes": _fields(
        "recent_seconds",
        routes=_fields(_ROUTE, bus=_PART, ledger=_PART, causes=_CAUSE),
        operations=_OPERATION,
    ),
    "/page/dead-letters": _fields("route_names", routes=_LETTERS, operations=_OPERATION, backups=_NONE),
    f"/page/dead-letters/{_ID}": _fields("route gone error", letter=_OPENED_LETTER, operations=_OPERATION),
    "/page/message": _fields("error", routes=_FOUND, queue=_FOUND),
}
_FILTERS = (
    "status kind queue batch_id parent_id job_id correlation_id error_type route limit cursor results asked"
)
_SEARCHES_BY_ID = ("/page/jobs", "/page/message", "/v1/stories")


def _shape_of(call: str) -> "Shape | None":
    return next((shape for path, shape in _CALLS.items() if re.fullmatch(f"GET {path}", call)), None)


def may_call(call: str) -> bool:
    return _shape_of(call) is not None


def check_filters(path: str, query: Iterable[tuple[str, str]]) -> None:
    """Which results a filter leaves would tell what it was matched against."""
    for name, value in query:
        is_code = name == "reason" and _DEAD_LETTER_CODE.fullmatch(value)
        if value and not (
            name in _FILTERS.split() or is_code or (name == "search" and path in _SEARCHES_BY_ID)
        ):
            raise HttpError(
                403, "a viewer can filter only by ids, kinds, queues, statuses and reasons' codes"
            )


def view(call: str, answer: bytes) -> bytes:
    shape = {**(_shape_of(call) or {}), "now": True, "next_cursor": True, "unfinished": True}
    return exact_json.dumps(_shown(exact_json.loads(answer), shape) | {"viewer": True})


def _shown(value: Any, rule: Any) -> Any:
    if value is None or rule is None or rule is True:
        return value if rule else None
    if callable(rule):
        return rule(value)
    if isinstance(value, list):
        return [_shown(each, rule) for each in value]
    return {name: _shown(each, rule.get(name)) for name, each in value.items()}
