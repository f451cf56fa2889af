"""Keeps a declared limit in force. The latest submit's limit applies to a key, so all must give the same."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from bridge.jobs.policies import Concurrency, RateLimit


@dataclass(frozen=True)
class Limit:
    """The concurrency or rate limit that one kind puts on keys of a group."""

    kind: str
    option: str
    group: str
    key: Any
    terms: tuple[int, float | None]  # `limit` and `per`


def limits_of(kind: str, options: Mapping[str, Any]) -> list[Limit]:
    return [
        Limit(kind, name, kind if each.group is None else each.group, each.key, _terms(each))
        for name in ("concurrency", "rate_limit")
        if (each := options.get(name))
    ]


def contradicted(limit: Limit, declared: Iterable[Limit]) -> Limit | None:
    """A declared limit that `limit` differs from. Only keys that are plainly apart may differ in a group."""
    group = [each for each in declared if each.group == limit.group and each.option == limit.option]
    others = [each for each in group if each.terms != limit.terms]
    if len(others) < len(group):
        others = [each for each in others if _may_be_equal(each.key, limit.key)]
    return others[0] if others else None


def _terms(policy: Concurrency | RateLimit) -> tuple[int, float | None]:
    return policy.limit, policy.per if isinstance(policy, RateLimit) else None


def _may_be_equal(one: Any, other: Any) -> bool:
    """Judged by the text before a template's first field."""
    if callable(one) or callable(other):
        return True
    (start, field, _), (other_start, other_field, _) = one.partition("{"), other.partition("{")
    return bool(
        one == other
        or (field and other_start.startswith(start))
        or (other_field and start.startswith(other_start))
    )
