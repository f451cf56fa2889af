"""Reads W3C trace context. What is invalid is ignored, as that standard asks.

This checks every job of a bulk, and OpenTelemetry's propagator would take about as long as storing the job.
"""

import re
from typing import NamedTuple

_TRACEPARENT = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})"
    r"(?P<fields>-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(?P<more>-[^,]*)?"
)
_STATE_ENTRY = re.compile(r"[a-z0-9][a-z0-9_*/@-]{0,255}=[ -+\--<>-~]{1,256}")
_MOST_ENTRIES = 32
_LONGEST_STATE = 512
_LONG_ENTRY = 128  # the first to go from a `tracestate` that is too long


class TraceContext(NamedTuple):
    traceparent: str | None = None  # always of version 00, so it has 55 characters
    tracestate: str | None = None

    @property
    def trace_id(self) -> str | None:
        return self.traceparent and self.traceparent[3:35]

    def headers(self) -> dict[str, str]:
        if not self.traceparent:
            return {}
        return {"traceparent": self.traceparent} | (
            {"tracestate": self.tracestate} if self.tracestate else {}
        )


NO_TRACE = TraceContext()


def parse(
    traceparent: str | None, tracestate: str | None, inherited: TraceContext = NO_TRACE
) -> TraceContext:
    """A `tracestate` belongs to its `traceparent`, so it is inherited only together with that."""
    found = _TRACEPARENT.fullmatch(traceparent.strip(" \t")) if traceparent else None
    if found and not (found["version"] == "00" and found["more"]):
        return TraceContext(f"00{found['fields']}", _valid_state(tracestate))
    if inherited.traceparent and not traceparent and (state := _valid_state(tracestate)):
        return TraceContext(inherited.traceparent, state)
    return inherited


def _valid_state(tracestate: str | None) -> str | None:
    if not tracestate:
        return None
    entries = [entry for part in tracestate.split(",", 2 * _MOST_ENTRIES) if (entry := part.strip(" \t"))]
    if len(entries) > _MOST_ENTRIES or not all(map(_STATE_ENTRY.fullmatch, entries)):
        return None
    while len(state := ",".join(entries)) > _LONGEST_STATE:
        entries.remove(next((each for each in reversed(entries) if len(each) > _LONG_ENTRY), entries[-1]))
    return state or None
