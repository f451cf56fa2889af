"""Submits jobs inside a SQLAlchemy transaction. See docs/guides/submit-in-a-transaction.md."""

from bridge.outbox.table import Outbox

__all__ = ["Outbox"]
