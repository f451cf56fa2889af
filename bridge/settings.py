"""How every part reads its settings: from the environment, then `.env`."""

import io
import os
import re
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from dotenv.main import resolve_variables
from dotenv.parser import Binding, parse_stream
from pydantic import BeforeValidator, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from bridge.errors import BridgeError, explain

T = TypeVar("T")


class SettingsError(BridgeError):
    """A setting is missing or wrong."""


def export_env_file() -> None:
    """Puts `.env` into this process's environment, where jobs, libraries and child processes find it."""
    for name, value in _env_file().items():  # as bytes, since the locale may lack some of its characters
        os.environ[name] = os.fsdecode(value.encode(errors="surrogateescape"))


def read_environment() -> dict[str, str]:
    """The environment and `.env`, with names in upper case and values trimmed as settings are."""
    return {name.upper(): _bare(value) for name, value in (_env_file() | os.environ).items()}


def _env_file() -> dict[str, str]:
    """The variables of `.env` that the environment lacks. As with settings and proxies, case is ignored."""
    try:
        text = Path(".env").read_text(encoding="utf-8-sig", errors="replace")
    except (FileNotFoundError, IsADirectoryError):  # a virtual environment may have this name
        return {}
    except OSError as error:
        raise SettingsError(f"cannot read .env: {error.strerror}") from None
    lines = [_readable(line) for line in parse_stream(io.StringIO(text))]
    values = resolve_variables([(line.key, line.value) for line in lines if line.key], override=False)
    taken = {name.upper() for name in os.environ}
    return {name: value or "" for name, value in values.items() if name.upper() not in taken}


def _readable(line: Binding) -> Binding:
    text = line.original.string
    if "\0" in text or "\N{REPLACEMENT CHARACTER}" in text:
        problem = "is not UTF-8 text; save the file as UTF-8"
    elif line.error or (line.key and (line.value is None or not re.fullmatch(r"(?a)[\w.-]+", line.key))):
        problem = "cannot be read; write NAME=value, and close any quote"
    else:
        return line
    blank_lines = text.removesuffix(text.lstrip()).count("\n")  # the parser counts from the first of them
    raise SettingsError(f".env line {line.original.line + blank_lines} {problem}")


def _split(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _bare(text: str) -> str:
    """`docker run --env-file` keeps the quotes around a value."""
    return re.sub(r"""(?s)^(["'])(.*)\1$""", r"\2", text.strip())


CommaSeparated = Annotated[tuple[T, ...], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    """A field names its variable with `Field(alias="NAME")`. An empty value is unset, except for a list."""

    model_config = SettingsConfigDict(extra="ignore", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _trim(cls, values: dict[str, Any]) -> dict[str, Any]:
        lists = {field.alias for field in cls.model_fields.values() if NoDecode in field.metadata}
        trimmed = {name: _bare(value) if isinstance(value, str) else value for name, value in values.items()}
        return {name: value for name, value in trimmed.items() if value != "" or name in lists}

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """Overrides are keyed by variable name. An error never shows a value, which may be a secret."""
        from_file: dict[str, Any] = {name.upper(): value for name, value in _env_file().items()}
        try:
            return cls(**from_file | overrides)
        except ValidationError as error:
            raise SettingsError(explain(error.errors(), lambda loc: loc[:1])) from None


class OnlyGiven(Settings):
    """Takes nothing from the environment by itself, so that a default can be withheld."""

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)
