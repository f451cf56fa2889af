"""The outbox's table, which is that of `bridge.outbox`, and how the relay reads it."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django import db
from django.db import models, transaction

from bridge.jobs.client.relay import LONGEST_ERROR, TABLE, database_failure


class OutboxRow(models.Model):  # type: ignore[misc]
    id = models.CharField(max_length=32, primary_key=True)
    request = models.TextField()
    size = models.IntegerField()
    retry_at = models.BigIntegerField()
    error = models.CharField(max_length=LONGEST_ERROR, null=True)

    class Meta:
        db_table = TABLE
        indexes = (models.Index(fields=["retry_at", "id"], name=f"{TABLE}_due"),)


@dataclass(frozen=True)
class DjangoRows:
    using: str

    def due(self, now: int, most: int) -> Sequence[tuple[str, int]]:
        with self._rows() as rows:
            return list(
                rows.filter(retry_at__lte=now).order_by("retry_at", "id").values_list("id", "size")[:most]
            )

    def requests(self, ids: Collection[str]) -> Mapping[str, str]:
        with self._rows() as rows:
            return dict(rows.filter(id__in=ids).values_list("id", "request"))

    def settle(self, accepted: Sequence[str], refused: Mapping[str, str], retry_at: int) -> None:
        with (
            self._rows() as rows,
            transaction.atomic(self.using),
            db.connections[self.using].cursor() as cursor,
        ):
            cursor.executemany(f"DELETE FROM {TABLE} WHERE id = %s", [(each,) for each in accepted])
            for row_id, cause in refused.items():
                rows.filter(id=row_id).update(error=cause, retry_at=retry_at)

    @contextlib.contextmanager
    def _rows(self) -> Iterator[Any]:
        try:
            yield OutboxRow.objects.using(self.using)
        except db.Error as error:
            db.connections[self.using].close()  # the next use connects afresh
            raise database_failure(error) from None
