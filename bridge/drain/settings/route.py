"""All the settings of one route."""

import re
import shlex
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import Field, PrivateAttr, model_validator

from bridge.db.engine import DatabaseUrl
from bridge.drain.domain import celery_protocol
from bridge.drain.domain.job_template import JobTemplate
from bridge.drain.settings.bus import BusSettings
from bridge.drain.settings.events import EventSettings
from bridge.drain.settings.mapping import RequestSettings
from bridge.drain.settings.target import TargetSettings
from bridge.settings import Settings

_COMMAND_FOR_A_ROUTE = re.compile(r"(?<=`)sbridge (resume|burst|doctor|status|dlq list)(?=`)")


class NamedJob(NamedTuple):
    """A job whose kind a rule names, and does not take from the message."""

    place: str
    kind: str
    argument_names: list[str] | None  # None if the message gives them


class TickSettings(Settings):
    """How many messages a tick may receive, and how often one comes. Celery's beat needs only these."""

    tick_seconds: float = Field(30, alias="CELERY_BEAT_SERVICEBUS_DRAIN_SECONDS", ge=0.1, le=86400)
    """The time between ticks."""
    max_messages: int = Field(50, alias="SERVICEBUS_DRAIN_MAX_MESSAGES", ge=1, le=10**12)
    """The budget: how many messages one tick may receive."""
    catch_up: bool = Field(False, alias="SERVICEBUS_DRAIN_CATCH_UP")
    """Refills a spent budget at once. It is on in `sbridge up` and in `infra/`."""


class LedgerSettings(Settings):
    database_entra: bool = Field(False, alias="BRIDGE_DATABASE_ENTRA")
    """Signs in to PostgreSQL with an Entra token in place of a password. It needs the `entra` extra."""
    database_url: DatabaseUrl = Field("sqlite:///.sbridge/ledger.db", alias="BRIDGE_DATABASE_URL", repr=False)
    """The ledger: SQLite, or `postgresql://user:password@host/name` with libpq's options."""
    retention_days: float = Field(30, alias="BRIDGE_RETENTION_DAYS", gt=0)
    """How long a duplicate is recognised."""


class BridgeSettings(
    BusSettings, TickSettings, RequestSettings, TargetSettings, LedgerSettings, EventSettings
):
    ONLY_FOR_HTTP: ClassVar[tuple[str, ...]] = (
        *("BRIDGE_TARGET_URL", "BRIDGE_IDEMPOTENCY_FIELD", "BRIDGE_JOB_MAX_AGE_SECONDS"),
        *TargetSettings.NOT_INHERITED,
    )

    metrics_port: int | None = Field(None, alias="BRIDGE_METRICS_PORT", ge=0, le=65535)
    """The port that serves `/metrics` and `/healthz`, with no token. The image sets 9090."""
    metrics_host: str | None = Field(None, alias="BRIDGE_METRICS_HOST")
    """The address on which it listens, instead of every interface."""
    _name: str = PrivateAttr("")
    _keys: dict[str, str] = PrivateAttr({})

    @property
    def route_name(self) -> str:
        """The route's name in its file, or empty if the environment gives the only route."""
        return self._name

    def place_in_file(self, name: str, keys: dict[str, str]) -> None:
        """`keys` has the file's key for each variable whose value the environment did not give."""
        self._name, self._keys = name, keys

    def advice(self, text: str) -> str:
        """Rewrites advice for a route in a file, which has keys and needs `--route` in commands."""
        if not self._name:
            return text
        text = re.sub(r"\w+", lambda word: self._keys.get(word[0], word[0]), text)
        return _COMMAND_FOR_A_ROUTE.sub(
            lambda command: f"{command[0]} --route {shlex.quote(self._name)}", text
        )

    def named_jobs(self) -> Iterator[NamedJob]:
        for place, job in self._jobs():
            if isinstance(kind := job.fields.get("kind"), str):
                args = job.fields.get("args", {})
                yield NamedJob(place, kind, list(args) if isinstance(args, dict) else None)

    def _jobs(self) -> Iterator[tuple[str, JobTemplate]]:
        for number, rule in enumerate(self.rules, 1):
            for index, job in enumerate(rule.jobs, 1):
                yield f"rule {number}" + (f": job {index}" if len(rule.jobs) > 1 else ""), job

    @model_validator(mode="before")
    @classmethod
    def _celery_replaces_http(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Celery is not asked how a task ends, so `accepted` is the last event."""
        if not str(values.get("BRIDGE_TARGET_CELERY_APP") or "").strip("\"' "):
            return values
        kept = {name: value for name, value in values.items() if name not in cls.ONLY_FOR_HTTP}
        # A broker only stores a task, so a slot spends most of its time on the ledger and the bus.
        return {"SERVICEBUS_DRAIN_CONCURRENCY": 32} | kept | {"BRIDGE_JOB_MAX_AGE_SECONDS": 0}

    @model_validator(mode="after")
    def _celery_takes_the_options(self) -> Self:
        for place, job in self._jobs() if self.celery_app else ():
            if others := [name for name in job.fields if name not in celery_protocol.FIELDS]:
                raise ValueError(f"{place}: {others[0]}: {celery_protocol.ONLY_THESE}")
        return self

    @model_validator(mode="after")
    def _events_can_be_sent(self) -> Self:
        if not (entity := self.response_entity):
            return self
        name = "SERVICEBUS_RESPONSE_TOPIC" if self.response_topic else "SERVICEBUS_RESPONSE_QUEUE"
        if self.response_topic and self.response_queue:
            raise ValueError("set SERVICEBUS_RESPONSE_TOPIC or SERVICEBUS_RESPONSE_QUEUE, not both")
        if entity.lower() == self.queue_or_topic.lower():
            raise ValueError(f"{name} is where requests are sent, so events would become jobs: name another")
        if "/subscriptions/" in entity.lower():
            raise ValueError(f"{name} names a subscription, which cannot be sent to: name its topic")
        if "/$" in entity:
            raise ValueError(f"{name} names a dead-letter queue, which cannot be sent to: name another")
        if self.entity_path:
            raise ValueError(
                f"{name} cannot be reached by a SERVICEBUS_CONNECTION_STRING with EntityPath: "
                "use one from the namespace, with Listen and Send"
            )
        return self
