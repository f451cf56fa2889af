"""Finds limits that conflict within a group. The latest submit sets a key's limit, so all must agree."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Limit:
    """The concurrency or rate limit that one kind puts on keys of a group."""

    kind: str
    option: str
    group: str
    key: Any
    terms: tuple[int, float | bool]  # `limit`, and then `per` or `ordered`


def limits_of(kind: str, options: Mapping[str, Any]) -> list[Limit]:
    return [
        Limit(kind, name, kind if p.group is None else p.group, p.key, (p.limit, getattr(p, term)))
        for name, term in (("concurrency", "ordered"), ("rate_limit", "per"))
        if (p := options.get(name))
    ]


def contradicted(limit: Limit, declared: Iterable[Limit]) -> Limit | None:
    """Returns a declared limit that conflicts with `limit`. Keys that can never be equal may differ."""
    group = [each for each in declared if each.group == limit.group and each.option == limit.option]
    others = [each for each in group if each.terms != limit.terms]
    if len(others) < len(group):
        others = [each for each in others if _may_be_equal(each.key, limit.key)]
    return others[0] if others else None


def _may_be_equal(one: Any, other: Any) -> bool:
    """Compares the text before the first field of each template."""
    if callable(one) or callable(other):
        return True
    (start, field, _), (other_start, other_field, _) = one.partition("{"), other.partition("{")
    return bool(
        one == other
        or (field and other_start.startswith(start))
        or (other_field and start.startswith(other_start))
    )
