"""The audit trail's entries. The queue and the ledger each keep those of the actions on them."""

import secrets
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

KEPT_SECONDS = 400 * 86_400
END_OF_TIME = 1e18
ON_BEHALF_OF = "Sbridge-On-Behalf-Of"  # the header in which an admin passes on a name, percent-encoded

_LONGEST_TEXT = 1000


class Operator(NamedTuple):
    who: str
    via: str | None = None


class Action(BaseModel):
    id: str = Field(description="The entry's id.")
    at: datetime = Field(description="When the action began.")
    who: str = Field(description="A token's user name or `sub`, a fixed token's digest, or a system user.")
    via: str | None = Field(description="The caller that passed that name on, such as the page.")
    action: str = Field(description="What was done, such as `cancel` or `purge`.")
    subject: str = Field(description="What it was done to.")
    filters: str | None = Field(description="The filters that may hold users' data, which no viewer sees.")
    count: int | None = Field(description="How many jobs or messages it changed, if it is about those.")


class AuditPage(BaseModel):
    actions: list[Action] = Field(description="Newest first.")
    next_cursor: str | None


def new_entry(
    operator: Operator, action: str, subject: str, filters: str | None = None
) -> dict[str, str | None]:
    """The fields of an `Action` that are known at its start. Each can be stored and printed."""
    texts = {**operator._asdict(), "action": action, "subject": subject, "filters": filters or None}
    printable = {
        name: text and "".join(c if c.isprintable() else "?" for c in text[:_LONGEST_TEXT])
        for name, text in texts.items()
    }
    return printable | {"id": secrets.token_hex(8)}


def in_words(filters: dict[str, object]) -> str:
    lists = {name: value if isinstance(value, list | tuple) else [value] for name, value in filters.items()}
    return ", ".join(
        f"{name} {each}" for name, values in lists.items() for each in values if each is not None
    )


def for_the_log(entry: dict[str, str | None]) -> dict[str, str]:
    return {name: text for name, text in entry.items() if text and name != "filters"}


def page_of(entries: list[dict[str, Any]], limit: int, *, more: bool = False) -> dict[str, Any]:
    """`entries` may come from several stores. Their times are seconds, and a cursor is such a time."""
    newest = sorted(entries, key=lambda each: each["at"], reverse=True)
    page = newest[:limit]
    return {"actions": page, "next_cursor": repr(page[-1]["at"]) if more or newest[limit:] else None}
