"""Submits jobs inside a Django transaction. See docs/guides/submit-in-a-transaction.md."""

from collections.abc import Mapping
from typing import Any, Unpack

from bridge.jobs.calls import Kind, call
from bridge.jobs.client import queue_override
from bridge.jobs.client.relay import row_for
from bridge.jobs.job_function import SubmitOptions

__all__ = ["submit", "submit_async"]


def submit(
    kind: Kind,
    args: Mapping[str, Any] | None = None,
    *,
    using: str = "default",
    **options: Unpack[SubmitOptions],
) -> None:
    """As `Client.submit`, but it only adds a row in the present transaction of the database `using`."""
    from bridge.django.models import DjangoRows, OutboxRow  # no model can be imported while apps are loading

    OutboxRow.objects.using(using).create(**row_for(call(kind, args, **options))._asdict())
    if queue_override.active:
        queue_override.active.watch_outbox(DjangoRows(using))


async def submit_async(
    kind: Kind,
    args: Mapping[str, Any] | None = None,
    *,
    using: str = "default",
    **options: Unpack[SubmitOptions],
) -> None:
    from asgiref.sync import sync_to_async

    await sync_to_async(submit)(call(kind, args, **options), using=using)
