"""Splits a message into several jobs, and makes one verdict on the message from the verdicts on them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bridge import exact_json
from bridge.drain.domain import body as bodies
from bridge.drain.domain.body import ABSENT, Malformed
from bridge.drain.domain.envelopes import Envelope
from bridge.drain.domain.fields import text_of
from bridge.drain.domain.job_template import JobTemplate
from bridge.drain.domain.request import SIGNAL_KIND, Part, Request, key_of, own_fields_of, shown
from bridge.drain.domain.verdict import WITHHELD, EarlierPosts, Outcome, Verdict, as_description

MOST_JOBS = 1000
_MOST_BYTES = 256 * 2**20  # of all its requests, each of which may repeat the whole body


def split(templates: Sequence[JobTemplate], envelope: Envelope) -> tuple[Part, ...]:
    """Raises Malformed unless every one of the jobs can be made."""
    items_of = [template.items(envelope) for template in templates]
    if (count := sum(map(len, items_of))) > MOST_JOBS:
        fields = " and ".join(dict.fromkeys(repr(each.for_each.field) for each in templates if each.for_each))
        raise Malformed(f"{fields} would make {count:,} jobs, and a message may make {MOST_JOBS:,}")
    parts, equals, size = [], Counter[str](), 0
    for template, items in zip(templates, items_of, strict=True):
        for index, envelope.item in enumerate(items):
            try:
                job = template.fill(envelope)
            except Malformed as error:
                place = f"{template.for_each.field}[{index}]: " if template.for_each else ""
                raise Malformed(f"{place}{error}") from None
            if (size := size + len(exact_json.dumps(job))) > _MOST_BYTES:
                raise Malformed(f"its jobs have more than {_MOST_BYTES // 2**20} MiB together")
            parts.append(_part(job, envelope.item, equals, template.is_signal))
    return tuple(parts)


def _part(job: dict[str, Any], item: Any, equals: Counter[str], is_signal: bool = False) -> Part:
    """Targets remember keys, so what goes into a name must never change. Its position is left out."""
    kind = f"{SIGNAL_KIND}{job['name']}" if is_signal else text_of(job.get("kind")) or ""
    alike = key_of(kind, "" if item is ABSENT else bodies.fingerprint(item))
    equals[alike] += 1
    return Part(key_of(alike, str(equals[alike])), shown(kind), job, is_signal)


def as_one_part(request: Request) -> Request:
    """For a message that was split before its rule was edited, so that it may have this job already."""
    job = exact_json.loads_verbatim(request.content.decode())
    return replace(request, parts=(_part(job, ABSENT, Counter()),), content=b"")


def request_for(request: Request, part: Part) -> Request:
    """The request that is POSTed for one of the jobs."""
    key, job = key_of(request.id, part.name), part.job
    if request.key_field and not part.is_signal and job.get(request.key_field) in (None, request.key):
        job = job | {request.key_field: key}
    content, own = exact_json.dumps(job), own_fields_of(job)
    return replace(request, key=key, content=content, own_fields=own, parts=None, is_signal=part.is_signal)


def following(request: Request, made: Mapping[str, str]) -> Request:
    """`made` has the digest of each job that exists, by name. A job that an edit moved keeps its name."""
    parts = list(request.parts or ())
    digests = [part.digest for part in parts] if made else []
    for name, digest in made.items():
        moved = (n for n, own in enumerate(digests) if own == digest and made.get(parts[n].name) != digest)
        holder = next((n for n, part in enumerate(parts) if part.name == name), None)
        if (holder is None or digests[holder] != digest) and (number := next(moved, None)) is not None:
            if holder is not None:
                parts[holder] = replace(parts[holder], name=parts[number].name)
            parts[number] = replace(parts[number], name=name)
    return replace(request, parts=tuple(parts))


def parts_to_post(request: Request, made: Collection[str], tries: int, *, in_order: bool) -> list[Part]:
    """Each try begins one further on, so that no job that always fails can keep the others from a POST."""
    missing = [part for part in request.parts or () if part.name not in made]
    start = tries % len(missing) if missing and not in_order else 0
    return missing[start:] + missing[:start]


def ends_the_try(verdict: Verdict, *, in_order: bool) -> bool:
    """Whether the jobs that have not been POSTed must wait for the message's next try."""
    failed = verdict.outcome is Outcome.FAILED
    return verdict.outcome is Outcome.WITHHELD or (failed and (in_order or verdict.throttled))


def joint_verdict(request: Request, verdicts: dict[str, Verdict], past: EarlierPosts) -> Verdict:
    """`verdicts` are by the names of the parts. A rejection waits until no other job can be made."""
    unknown = past.unknown or any(each.completes or each.unknown for each in verdicts.values())
    if failed := [each for each in verdicts.values() if each.outcome is Outcome.FAILED]:
        longest = max(failed, key=lambda each: (each.retry_after or 0, each.throttled))
        return replace(longest, unknown=unknown)
    if not all(each.completes or each.dead_letters for each in verdicts.values()):
        return replace(WITHHELD, unknown=True) if unknown else WITHHELD
    parts = request.parts or ()
    for number, part in enumerate(parts, 1):
        if (verdict := verdicts.get(part.name)) and verdict.dead_letters:
            which = f"job {number} of {len(parts)} ({part.kind}): "
            words = as_description(which + verdict.description)
            return replace(verdict, description=words, which_job=which, unknown=unknown)
    return Verdict(Outcome.ACCEPTED, status=next((each.status for each in verdicts.values()), 202))
