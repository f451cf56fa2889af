"""Reads a backup as messages that can be sent again."""

import io
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

from azure.servicebus.amqp import AmqpAnnotatedMessage
from pydantic import ValidationError

from bridge.admin.dead_letters.record import BackupRecord
from bridge.drain.domain.message import as_id
from bridge.drain.domain.request import shown
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError, explain

_FORMAT = "a backup has one message on each line, as `dlq purge` and `jq -c` write it"


class BackupContents(NamedTuple):
    ids: list[str]  # of the messages
    other_origins: set[str]  # the routes that they come from, apart from the one that they are sent to


class BackupFile:
    """Reads one line at a time, so a large backup needs little memory."""

    def __init__(self, text: TextIO, name: Path) -> None:
        self._text, self._name = text, name

    def check(self, settings: BridgeSettings) -> BackupContents:
        """Raises unless every line can be sent."""
        contents = BackupContents([], set())
        for record, message in self._lines():
            assert message.properties
            contents.ids.append(own := shown(as_id(message.properties.message_id)))
            if settings.sessions and not message.properties.group_id:
                raise BridgeError(f"{self._name}: message {own} has no session id, which the entity needs")
            if _is_from_elsewhere(record, settings):
                contents.other_origins.add(origin_in_words(record.route, record.entity))
        if not contents.ids:
            raise BridgeError(f"{self._name} is empty")
        return contents

    def messages(self) -> Iterator[AmqpAnnotatedMessage]:
        return (message for _, message in self._lines())

    def _lines(self) -> Iterator[tuple[BackupRecord, AmqpAnnotatedMessage]]:
        self._text.seek(0)
        try:
            for number, line in enumerate(self._text, 1):
                if content := line.lstrip("\ufeff").strip():  # joined files have a mark at each one's start
                    yield _read_line(content, f"{self._name}, line {number}")
        except UnicodeError:
            raise BridgeError(f"{self._name} is not UTF-8 or UTF-16 text; save it as UTF-8") from None


@contextmanager
def open_backup(path: Path) -> Iterator[BackupFile]:
    """It is read twice, so it is copied first: it may be a pipe, or change meanwhile."""
    with ExitStack() as stack:
        try:
            copy = stack.enter_context(tempfile.TemporaryFile())
            with path.open("rb") as file:
                shutil.copyfileobj(file, copy)
        except OSError as error:
            raise BridgeError(f"cannot read the backup {path}: {error.strerror}") from None
        copy.seek(0)
        encoding = json.detect_encoding(copy.read(4))
        yield BackupFile(stack.enter_context(io.TextIOWrapper(copy, encoding)), path)


def origin_in_words(route: str, entity: str) -> str:
    return f"the route {route} ({entity})" if route else entity


def _is_from_elsewhere(record: BackupRecord, settings: BridgeSettings) -> bool:
    """An older backup names no entity, and a route has a name only in a routes file."""
    other_entity = record.entity.lower() not in ("", settings.entity.lower())
    return other_entity or len({record.route, settings.route_name} - {""}) > 1


def _read_line(line: str, place: str) -> tuple[BackupRecord, AmqpAnnotatedMessage]:
    try:
        record = BackupRecord.model_validate(json.loads(line))
        return record, record.message()
    except json.JSONDecodeError as error:
        raise BridgeError(f"{place}, column {error.colno} is not JSON: {error.msg}; {_FORMAT}") from None
    except ValidationError as error:
        problem = explain(error.errors()[:1], lambda location: location)
        raise BridgeError(f"{place} is not a saved message ({problem}); {_FORMAT}") from None
    except (ValueError, RecursionError) as error:
        raise BridgeError(f"{place}: {error}") from None
