"""What a replica knows to be holding messages up. `admin/diagnosis.py` puts each code into words."""

from dataclasses import dataclass
from enum import StrEnum

from bridge.drain.domain.verdict import UNANSWERED, Reply, Verdict


class Code(StrEnum):
    NO_LEDGER = "no_ledger"
    LEDGER_DOWN = "ledger_down"
    PAUSED = "paused"
    NO_REPLICA = "no_replica"
    NO_TICK = "no_tick"
    BUS_DOWN = "bus_down"
    NO_ANSWER = "no_answer"
    HANGS = "hangs"
    BROKER_DOWN = "broker_down"
    NO_TOKEN = "no_token"
    UNAUTHORIZED = "unauthorized"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    REDIRECT = "redirect"
    SIGN_IN_PAGE = "sign_in_page"
    TARGET_ERROR = "target_error"
    SOME_FAIL = "some_fail"
    SLOW = "slow"
    THROTTLED = "throttled"
    HELD_CAP = "held_cap"
    RATE_LIMIT = "rate_limit"
    CEILING = "ceiling"
    EVENTS = "events"


_BY_STATUS = {401: Code.UNAUTHORIZED, 403: Code.FORBIDDEN, 404: Code.NOT_FOUND, 429: Code.THROTTLED}


@dataclass(frozen=True, slots=True)
class Trouble:
    code: str  # a `Code`, or one that only a newer replica knows
    detail: str = ""  # safe to log and to store
    messages: int | None = None  # None if it holds up every message that waits
    since: float | None = None


def code_of(failure: Verdict | Reply) -> Code:
    status = failure.status
    if failure is UNANSWERED:
        return Code.SLOW
    if status is None:
        return Code.NO_TOKEN if failure.no_token else Code.HANGS if failure.timed_out else Code.NO_ANSWER
    if status < 400:  # a 2xx fails only if it is a page
        return Code.SIGN_IN_PAGE if status < 300 else Code.REDIRECT
    return _BY_STATUS.get(status, Code.TARGET_ERROR)
