"""A verdict is what the bridge decides about one try of a request. `judge` makes one from a reply."""

from codecs import BOM_UTF8
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from bridge import exact_json
from bridge.drain.domain.request import shown
from bridge.jobs.wire import ErrorCode

LONGEST_DESCRIPTION = 4096
LONGEST_RETRY_AFTER = 3600
DENIALS = (403, 404)
KEY_REUSED = 422
_DENIALS_TO_REJECT = 3


class Outcome(StrEnum):
    ACCEPTED = "accepted"
    DUPLICATE = "duplicate"
    REJECTED = "rejected"
    CONFLICT = "conflict"
    MALFORMED = "malformed"
    UNMATCHED = "unmatched"  # by any rule
    IGNORED = "ignored"
    FAILED = "failed"  # POSTed, to be tried again
    WITHHELD = "withheld"  # not POSTed, because of the gate, a shutdown, a Retry-After or a back-off
    IN_FLIGHT = "in_flight"  # not POSTed, because its correlation is claimed


_COMPLETING = frozenset({Outcome.ACCEPTED, Outcome.DUPLICATE, Outcome.IGNORED})
_DEAD_LETTERING = frozenset({Outcome.REJECTED, Outcome.CONFLICT, Outcome.MALFORMED, Outcome.UNMATCHED})


@dataclass(slots=True)  # not frozen, since every message builds one, and a frozen one is slow to build
class Reply:
    """The target's answer. If there was none, `status` is None and `error` says why."""

    status: int | None
    content: bytes = field(default=b"", repr=False)
    retry_after: float | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    error: str = ""
    sent: bool = True  # False only if the request cannot have reached the target
    page: bool = False  # a 2xx with an HTML document, so probably a gateway's answer and not the target's
    timed_out: bool = False
    no_token: bool = False  # the bridge could not get one to send

    @property
    def succeeded(self) -> bool:
        return 200 <= (self.status or 0) < 300 and not self.page

    @property
    def summary(self) -> str:
        """A few words that quote nothing from the answer, and so are safe to log and to store."""
        if self.status is None:
            return self.error
        return f"HTTP {self.status} with an HTML page" if self.page else f"HTTP {self.status}"


@dataclass(frozen=True, slots=True)
class EarlierPosts:
    """What the ledger knows of the earlier POSTs for a correlation."""

    unknown: bool = False  # one of them may have made a job
    tries: int = 0  # how many of them had this body
    denials: int = 0  # this message's 403s and 404s after which another request was accepted
    outlived: bool = False  # the target has accepted another request since the latest of them
    by_twin: bool = False  # the latest of them was for a twin: another message with this correlation
    other_body: bool = False  # the first of them had another body, and this POST has its key


@dataclass(slots=True)
class Verdict:
    outcome: Outcome
    reason: str = ""  # safe to log and to store
    description: str = field(default="", repr=False)  # may be the target's words, which may quote the body
    status: int | None = None
    job_id: str | None = None
    status_urls: tuple[str, ...] = ()  # the answer's `status_url`, then its `Location`
    unknown: bool = False  # the target may have made a job
    past: EarlierPosts = EarlierPosts()
    retry_after: float | None = None
    timed_out: bool = False
    no_token: bool = False
    earlier_body: bool = False  # the request has a job, but that was made from another body
    which_job: str = field(default="", repr=False)  # how `description` begins, if the message was split

    @property
    def completes(self) -> bool:
        return self.outcome in _COMPLETING

    @property
    def dead_letters(self) -> bool:
        return self.outcome in _DEAD_LETTERING

    @property
    def reason_label(self) -> str:
        """The reason as one of a few values, for metrics and spans."""
        return self.reason if self.status or self.dead_letters or not self.reason else "no answer"

    @property
    def from_target(self) -> bool:
        """The target accepted or rejected the request, which proves that it works."""
        return self.outcome in (Outcome.ACCEPTED, Outcome.REJECTED)

    @property
    def not_due(self) -> bool:
        """It was not POSTed, because it must wait out a Retry-After or a back-off."""
        return self.outcome is Outcome.WITHHELD and self.throttled

    @property
    def blameless(self) -> bool:
        """Nothing shows that this failure is the message's fault."""
        return self.throttled or not self.past.outlived

    @property
    def throttled(self) -> bool:
        return (self.outcome is Outcome.FAILED and self.status == 429) or self.retry_after is not None


IN_FLIGHT = Verdict(Outcome.IN_FLIGHT)
UNANSWERED = Verdict(Outcome.FAILED, "no answer yet")  # stands for a POST that is slow
IGNORED = Verdict(Outcome.IGNORED)
WITHHELD = Verdict(Outcome.WITHHELD)
CONFLICT = Verdict(
    Outcome.CONFLICT,
    "CorrelationConflict",
    "this id was already used for a different body, Subject or property. Give each request its own id, or "
    "name one that is unique in BRIDGE_CORRELATION_FROM (in a routes file, correlation_from); "
    "BRIDGE_FINGERPRINT_IGNORE (fingerprint_ignore) names fields that may differ",
)
MAY_HAVE_ONE_JOB = replace(
    CONFLICT,
    description="it was POSTed as one job before its rule was edited to split it, and that POST may have "
    "made a job. If the target has none, replay it as a new request",
)


def judge(
    reply: Reply, past: EarlierPosts, hold_statuses: Collection[int], *, own_key: bool = True
) -> Verdict:
    """`own_key` is false if the body has an idempotency key, which other messages may share."""
    status, unknown = reply.status, past.unknown
    if status is None:
        unknown = unknown or reply.sent
        failed = Verdict(Outcome.FAILED, reply.error, unknown=unknown, past=past)
        return replace(failed, timed_out=reply.timed_out, no_token=reply.no_token)
    if reply.succeeded:
        return _accepted(status, reply)
    if unknown and own_key and _names_the_keys_job(reply):
        made = _accepted(status, reply)
        return replace(made, status_urls=(f"/v1/jobs/{made.job_id}",), earlier_body=True)
    denied_often = status in DENIALS and past.denials + 1 >= _DENIALS_TO_REJECT
    # A twin may differ in an ignored field, and a target that has its key then answers 422.
    key_in_use = status == 409 or (status == KEY_REUSED and past.by_twin)
    held = (status in hold_statuses and not denied_often) or (unknown and key_in_use)
    if 400 <= status < 500 and not held:
        return Verdict(Outcome.REJECTED, f"Rejected{status}", _own_words(status, reply.content), status)
    unknown = unknown or status >= 500 or reply.page
    failed = Verdict(Outcome.FAILED, reply.summary, status=status, unknown=unknown, past=past)
    return replace(failed, retry_after=reply.retry_after)


def _names_the_keys_job(reply: Reply) -> bool:
    """Our queue answers so if a rule or the message was edited after an earlier POST had made a job."""
    fields = json_object(reply.content) if reply.status == KEY_REUSED else {}
    return fields.get("code") == ErrorCode.IDEMPOTENCY_KEY_REUSED and bool(fields.get("job_id"))


def _accepted(status: int, reply: Reply) -> Verdict:
    fields = json_object(reply.content)
    job_id = fields.get("job_id") or fields.get("id")
    job_id = shown(str(job_id)) if isinstance(job_id, str | int) else None
    given = (fields.get("status_url"), reply.headers.get("Location"))
    urls = tuple(url for url in given if isinstance(url, str) and url.isprintable() and 0 < len(url) <= 2048)
    return Verdict(Outcome.ACCEPTED, status=status, job_id=job_id, status_urls=urls)


def _own_words(status: int, content: bytes) -> str:
    fields = json_object(content)
    only_words = list(fields) == ["detail"] or fields.get("code") in tuple(ErrorCode)
    detail = fields.get("detail") if only_words else None
    words = detail if isinstance(detail, str) else content.decode("utf-8-sig", errors="replace")
    return as_description(words) or f"the target answered {status} and gave no reason"


def as_description(words: str) -> str:
    """Service Bus counts characters as .NET does, in UTF-16 units."""
    return words.strip().encode("utf-16-le")[: 2 * LONGEST_DESCRIPTION].decode("utf-16-le", errors="ignore")


def json_object(content: bytes) -> dict[str, Any]:
    try:
        value = exact_json.loads(content.removeprefix(BOM_UTF8))
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
