"""Selects dead letters by a field, as a rule's `when` would, without peeking at them again."""

import pickle
import re
import sqlite3
from dataclasses import replace
from decimal import Decimal
from typing import Any

from bridge.drain.domain.body import UNREADABLE, Malformed
from bridge.drain.domain.message import Message
from bridge.drain.domain.properties import Undecodable, json_value
from bridge.drain.domain.rules import Condition
from bridge.drain.domain.template import check_field
from bridge.drain.settings import RequestSettings
from bridge.errors import BridgeError

_TYPED = re.compile(r"(?s)\s*\{?([^=!<>{}]+?)\}?\s*==?\s*(.*?)\s*")
_BEFORE_ANOTHER = re.compile(r"""\s+(?:and\s+)?(?=[\w.\[\]]+\s*=)(?=[^"']*(?:(?:"[^"]*"|'[^']*')[^"']*)*$)""")
_QUOTED = re.compile(r"(?s)([\"'])(.*)\1")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def parse_where(typed: str) -> list[Condition]:
    """Reads one `FIELD=VALUE`, or several with spaces or `and` between them."""
    return [_condition(each) for each in _BEFORE_ANOTHER.split(typed.strip())]


def _condition(typed: str) -> Condition:
    """As in a rule, a value in quotes is text, and `*` stands for any text."""
    if not (parts := _TYPED.fullmatch(typed)):
        raise BridgeError(f"{typed!r} is not a condition: write FIELD=VALUE, as in payload.customer=7")
    field, value = parts.groups()
    try:
        check_field(field)
    except ValueError as error:
        raise BridgeError(str(error)) from None
    if quoted := _QUOTED.fullmatch(value):
        return Condition(field, (quoted[2],), ())
    return Condition(field, (value,), (Decimal(value),) if _NUMBER.fullmatch(value) else ())


class KeptMessages:
    """Keeps them in a temporary database, which takes little memory and which no other process can open."""

    def __init__(self, settings: RequestSettings) -> None:
        self._mapper, self._failure = settings.mapper, ""
        self._database = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._database.execute("CREATE TABLE messages (number INTEGER PRIMARY KEY, message BLOB)")

    def add(self, message: Message) -> None:
        plain = replace(message, properties={name: _plain(each) for name, each in message.properties.items()})
        self._write("REPLACE INTO messages VALUES (?, ?)", message.sequence_number, pickle.dumps(plain))

    def remove(self, sequence_number: int) -> None:
        self._write("DELETE FROM messages WHERE number = ?", sequence_number)

    def holds(self, condition: Condition, sequence_number: int) -> bool:
        """A message whose field cannot be read does not match."""
        if self._failure:
            raise BridgeError(f"the dead letters' fields cannot be kept in a temporary file: {self._failure}")
        [(kept,)] = self._database.execute("SELECT message FROM messages WHERE number = ?", [sequence_number])
        try:
            return condition.holds(self._mapper.open_for_rules(pickle.loads(kept)))
        except (Malformed, *UNREADABLE):
            return False

    def close(self) -> None:
        self._database.close()

    def _write(self, statement: str, *values: Any) -> None:
        try:
            self._database.execute(statement, values)
        except sqlite3.OperationalError as error:  # the dead letters can still be listed
            self._failure = str(error)


def _plain(value: Any) -> Any:
    """The SDK's own types cannot all be pickled."""
    try:
        return value if value is None or isinstance(value, Decimal) else json_value(value)
    except Malformed:
        return Undecodable()
