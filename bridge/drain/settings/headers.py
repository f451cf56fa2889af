"""Reads `BRIDGE_TARGET_HEADERS`. An error never quotes a header's value, which may be a secret."""

import json
from typing import Annotated, Any

from pydantic import Field, PlainValidator, TypeAdapter, ValidationError
from pydantic_settings import NoDecode

from bridge.drain.domain.template import Template
from bridge.drain.settings import types
from bridge.settings import Settings

_EXAMPLE = '{"X-Tenant": "{property.tenantId}"}'
_NAME: TypeAdapter[str] = TypeAdapter(types.HeaderName)
# Beside those that `types.HeaderName` refuses.
_IN_USE = ("traceparent", "tracestate", "accept-encoding", "expect", "te", "upgrade", "proxy-authorization")


def json_object(value: Any, of: str, example: str) -> dict[str, Any]:
    """A setting that is JSON text in the environment, and a table in a routes file."""
    try:
        given = json.loads(value or "{}") if isinstance(value, str) else value
    except ValueError:
        given = None
    if not isinstance(given, dict):
        raise ValueError(f"give a JSON object of {of}, as in {example} (in a shell, in single quotes)")
    return given


def _templates(value: Any) -> dict[str, Template]:
    templates: dict[str, Template] = {}
    for key, text in json_object(value, "headers", _EXAMPLE).items():
        name = _name(key)
        if name.lower() in map(str.lower, templates):
            raise ValueError(f"{name} is given twice")
        try:
            templates[name] = _template(text)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return templates


def _name(key: str) -> str:
    bare = key.strip().removesuffix(":")
    if bare.lower() in (*types.HEADERS_IN_USE, *_IN_USE):
        raise ValueError(f"the bridge needs the header {bare} for itself; name another")
    try:
        return _NAME.validate_python(bare)
    except ValidationError:
        raise ValueError("a header's name is letters, digits and hyphens, as in X-Tenant") from None


def _template(value: Any) -> Template:
    if type(value) not in (str, int):
        raise ValueError("give its value as text, in quotes")
    text = str(value).strip()
    if not text.isprintable():
        raise ValueError("its value must be one line of text")
    return Template.parse(text)


class HeaderSettings(Settings):
    header_templates: Annotated[dict[str, Template], NoDecode, PlainValidator(_templates)] = Field(
        default_factory=dict, alias="BRIDGE_TARGET_HEADERS", repr=False
    )
    """Further headers, as a JSON object or a TOML table. Each value is a template."""
