"""A checked kind of job, as the queue and workers use it."""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any
from zoneinfo import ZoneInfo

from bridge.errors import BridgeError
from bridge.jobs.arguments import decimal_digits, type_hints
from bridge.jobs.arguments.conversion import Arguments, InvalidJob, Values
from bridge.jobs.arguments.results import ResultType
from bridge.jobs.declaring import group_limits, schedules
from bridge.jobs.declaring.job_decorator import DeclaredOptions
from bridge.jobs.declaring.policy_keys import key_maker, runs_users_code
from bridge.jobs.policies import MAX_KEY_LENGTH
from bridge.jobs.wire import JobRequest

Keys = dict[str, str]  # by option

_POLICIES = ("concurrency", "coalesce", "rate_limit")


class JobDefinition:
    """A kind of job: its function, the arguments it takes and the options it fixes."""

    def __init__(
        self,
        function: Callable[..., Any],
        /,
        cron: str | None = None,
        timezone: str | ZoneInfo | None = None,
        frames: Sequence[FrameType] = (),
        **options: Any,
    ) -> None:
        if unknown := options.keys() - DeclaredOptions.__annotations__.keys():
            raise BridgeError(f"@job has no option {min(unknown)!r}")
        _check_callable(function)
        tenant = options.pop("tenant") if callable(options.get("tenant")) else None
        declared = JobRequest(**options)
        self.kind = declared.kind
        self.arguments = Arguments(function, frames)
        self._written = function, frames
        self.call_through(function)
        self.cron, self.timezone = schedules.read(cron, timezone)
        self.options = {
            name: getattr(declared, name) for name in options if name != "kind" and options[name] is not None
        }
        if tenant:
            self.options["tenant"] = tenant
        keys = {
            name: option if name == "tenant" else option.key
            for name, option in self.options.items()
            if name in (*_POLICIES, "tenant")
        }
        self._key_makers = {name: key_maker(key, self.arguments.parameters) for name, key in keys.items()}
        # Whether `keys` may call a validator or a function that the user wrote.
        self.runs_users_code = self.arguments.runs_users_code or any(
            runs_users_code(key, self.arguments.field_names) for key in keys.values()
        )
        self._rounds_keys = self._key_makers and not self.arguments.needs_exact_numbers
        self.limits = group_limits.limits_of(self.kind, self.options)
        self._check_schedule()

    @functools.cached_property
    def result_type(self) -> ResultType:
        return ResultType(*self._written)

    @property
    def declared(self) -> list[str]:
        """The names of the options on its `@job`."""
        return sorted({*self.options, *self.needs_queue})

    @property
    def needs_queue(self) -> list[str]:
        """The declared options without which it must not run. Only a queue with `--jobs` enforces them."""
        return sorted([*(self.options.keys() & _POLICIES), *(["cron"] if self.cron else [])])

    def call_through(self, wrapper: Callable[..., Any]) -> None:
        """Workers call `wrapper`, with the arguments of the function that it wraps."""
        parameters = self.arguments.parameters

        def by_position(**values: Any) -> Any:
            positional, keywords = parameters.split(values)
            return wrapper(*positional, **keywords)

        self.function: Callable[..., Any] = wrapper if parameters.all_by_name else by_position
        self.is_async = any(map(inspect.iscoroutinefunction, (wrapper, type(wrapper).__call__)))

    def keys(self, args: Values) -> Keys:
        """Checks the arguments, and makes the declared keys from them. Raises `InvalidJob`."""
        # Equal amounts must make one key however they are spelt, and different ones must not.
        exact = decimal_digits.with_whole_numbers(args) if self._rounds_keys else args
        values = self.arguments.convert(exact, decimal_digits.shortest)
        return {name: self._key(name, values) for name in self._key_makers} if self._key_makers else {}

    def apply(self, request: JobRequest, keys: Keys | None = None) -> JobRequest:
        """The request with the declared options filled in. Raises `InvalidJob`."""
        keys = self.keys(request.args) if keys is None else keys
        if not self.options:
            return request
        options = self.options | {
            name: key if name == "tenant" else self.options[name].model_copy(update={"key": key})
            for name, key in keys.items()
        }
        for name in options.keys() & request.model_fields_set:
            if getattr(request, name) not in (None, options[name]):
                raise InvalidJob(f"{name}: declared by the job, so a submit cannot change it")
        if request.run_at and "delay" in options:
            raise InvalidJob("run_at: the job declares a delay, so a submit cannot change its start")
        return request.model_copy(update=options)

    def _key(self, name: str, values: Values) -> str:
        field = name if name == "tenant" else f"{name}.key"
        try:
            key = str(self._key_makers[name](values))
        except Exception as error:
            raise InvalidJob(f"{field}: making it from args raised {type(error).__name__}") from None
        if len(key) > MAX_KEY_LENGTH or "\0" in key:
            raise InvalidJob(
                f"{field}: args make it longer than {MAX_KEY_LENGTH} characters or put NUL in it"
            )
        return key

    def _check_schedule(self) -> None:
        if self.cron is None:
            return
        try:
            self.apply(JobRequest(kind=self.kind))
        except InvalidJob as error:
            raise BridgeError(
                f"a cron job is given no arguments, so each needs a default ({error})"
            ) from None


def _check_callable(function: Callable[..., Any]) -> None:
    written = type_hints.written_function(function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise BridgeError("a generator cannot be a job, since nothing would read it; return a list instead")
    owner = written.__qualname__.rpartition(".")[0]
    first = next(iter(type_hints.signature_of(function).parameters), None)
    if first in ("self", "cls") and owner and not owner.endswith("<locals>"):
        raise BridgeError(
            f"it is a method of {owner}, and a worker has no `{first}` to give it; "
            "use a function, a static method, or job(instance.method)"
        )
