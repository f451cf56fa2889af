"""The settings of every route: those of the routes file, or the one route that the environment describes."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import permutations
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bridge.drain.settings.destinations import Destination, load_destination
from bridge.drain.settings.route import BridgeSettings
from bridge.drain.settings.route_checks import check_bulk_origin, check_has_entity, check_keys
from bridge.drain.settings.route_keys import file_keys, inherited, setting_of
from bridge.drain.settings.routes_file import Table, fill_variables, read_tables
from bridge.errors import explain
from bridge.settings import OnlyGiven, SettingsError, read_environment
from bridge.up_file import names_a_namespace, with_up_settings

Routes = dict[str, BridgeSettings]

UNNAMED = ""  # the name of the route that the environment describes
_NO_NAMESPACE = "Endpoint=sb://namespace.invalid/;SharedAccessKeyName=none;SharedAccessKey=none"


class _GivenSettings(OnlyGiven, BridgeSettings):
    pass


def route_environment(file: Path | None = None, **overrides: Any) -> dict[str, Any]:
    """The environment, with what a running `sbridge up` adds. `file` replaces BRIDGE_ROUTES_FILE."""
    named = {"BRIDGE_ROUTES_FILE": str(file)} if file else {}
    return with_up_settings(read_environment() | overrides | named)


def load_routes(file: Path | None = None, *, mask_args: bool = False, **overrides: Any) -> Routes:
    """Overrides replace variables of the environment. An error names its place, and never shows a value.

    `mask_args` leaves `${NAME}` in the rules' `args`, for requests that are shown and not sent.
    """
    environment = route_environment(file, **overrides)
    if not (named := environment.get("BRIDGE_ROUTES_FILE")):
        with _errors_in():
            return {UNNAMED: _load_route(UNNAMED, {}, environment)}
    routes = {}
    with _errors_in(named):
        for name, table in read_tables(Path(named).expanduser()).routes.items():
            with _errors_in(named, f"route {name}"):
                routes[name] = _load_route(name, table, environment, mask_args)
                check_has_entity(routes[name], table)
        _check_together(routes)
    return routes


def load_destinations(file: Path | None = None, **overrides: Any) -> list[Destination]:
    environment, destinations = route_environment(file, **overrides), []
    if named := environment.get("BRIDGE_ROUTES_FILE"):
        with _errors_in(named):
            for name, table in read_tables(Path(named).expanduser()).destinations.items():
                with _errors_in(named, f"destination {name}"):
                    destinations.append(load_destination(name, table, environment))
    return destinations


def stand_in_namespace(file: Path | None) -> dict[str, Any]:
    """Overrides that let a file be loaded where no namespace is set, by a caller that connects to nothing."""
    return (
        {} if names_a_namespace(route_environment(file)) else {"SERVICEBUS_CONNECTION_STRING": _NO_NAMESPACE}
    )


@contextmanager
def _errors_in(*place: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise SettingsError(": ".join(map(str, [*place, error]))) from None


def _load_route(
    name: str, table: Table, environment: Mapping[str, Any], mask_args: bool = False
) -> BridgeSettings:
    own = {
        setting_of(key): fill_variables(key, value, environment, mask_args=mask_args)
        for key, value in table.items()
    }
    check_keys(table)
    defaults = inherited(own, environment)
    keys = file_keys(defaults) if table else {}
    try:
        route = _GivenSettings(**defaults, **own)
    except ValidationError as error:
        text = explain(error.errors(), lambda location: _place(location, table))
    else:
        check_bulk_origin(route, table, defaults)
        route.place_in_file(name, keys)
        return route
    # The checks speak of variables. Whatever did not come from the environment is a key of the file.
    raise ValueError(re.sub(r"\w+", lambda word: keys.get(word[0], word[0]), text))


def _place(location: tuple[Any, ...], table: Table) -> tuple[Any, ...]:
    match location:
        case ("rules", int(index), "jobs", int(job), key, *rest):
            return (f"rule {index + 1}: job {job + 1}: {key}", *rest)
        case ("rules", int(index), *rest):
            return (f"rule {index + 1}" + (f": {rest[0]}" if rest else ""), *rest[1:])
        case ("envelope",):
            return (f"envelope {table['envelope']!r}",)
        case _:
            return location[:1]


def _check_together(routes: Routes) -> None:
    for (name, route), (other_name, other) in permutations(routes.items(), 2):
        if route.scope == other.scope:
            raise ValueError(f"routes {name} and {other_name} both drain {route.entity}; keep one of them")
        events_go_to = f"{route.namespace}/{route.response_entity or ''}".lower()
        if events_go_to == f"{other.namespace}/{other.queue_or_topic}".lower():
            raise ValueError(
                f"route {name}: its events go to {route.response_entity}, which route {other_name} drains, "
                "so they would become jobs: name another response_topic or response_queue"
            )
