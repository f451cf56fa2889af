"""The three policies a job can carry, the same on `@job` and on the wire."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    model_validator,
)

MAX_KEY_LENGTH = 512
MAX_COUNT = 2**31 - 1
MAX_SECONDS = 100 * 365 * 86_400


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


WithoutNul = AfterValidator(_without_nul)
NotAFlag = BeforeValidator(_not_a_flag)
Text = Annotated[str, Field(max_length=MAX_KEY_LENGTH), WithoutNul]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT), NotAFlag]
PositiveCount = Annotated[int, Field(ge=1, le=MAX_COUNT), NotAFlag]
Seconds = Annotated[float, Field(ge=0, le=MAX_SECONDS), NotAFlag]
PositiveSeconds = Annotated[float, Field(gt=0, le=MAX_SECONDS), NotAFlag]


class Model(BaseModel):
    """An unknown field is an error, so that a misspelt option is never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


def _integer_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


KeyText = Annotated[Text, BeforeValidator(_integer_as_text)]
_KEY_TEXT: TypeAdapter[str] = TypeAdapter(KeyText)


def _key(value: Any) -> Any:
    return value if callable(value) else _KEY_TEXT.validate_python(value)


class _Keyed(Model):
    # Text on the wire. On `@job`, a template or a function of the arguments.
    key: Annotated[str | Callable[..., Any], PlainValidator(_key, json_schema_input_type=Text)] = ""


class Concurrency(_Keyed):
    """At most `limit` jobs per (`group`, `key`) are ready or running. `group` defaults to the kind."""

    limit: PositiveCount = 1
    group: Text | None = None
    on_conflict: Literal["block", "discard"] = "block"
    max_blocked: Count | None = None
    ordered: bool = False

    @model_validator(mode="after")
    def _ordered_runs_one(self) -> Self:
        if self.ordered and self.limit != 1:
            raise ValueError("ordered needs a limit of 1")
        return self


class Coalesce(_Keyed):
    """One pending job per kind, batch and `key` takes further calls."""

    mode: Literal["keep", "replace", "collect"] = "keep"
    debounce: Seconds = 0
    max_wait: Seconds | None = None
    max_calls: PositiveCount = 100


class RateLimit(_Keyed):
    """At most `limit` starts in any `per` seconds per (`group`, `key`). `group` defaults to the kind."""

    limit: PositiveCount
    per: PositiveSeconds = 1
    group: Text | None = None
