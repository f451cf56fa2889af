"""`--routes` and `--route`: which routes a command acts on, and how it reports on several."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from bridge.cli.async_runner import run_quietly
from bridge.cli.output import print_json, print_line
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.drain.settings import BridgeSettings, Routes

T = TypeVar("T")

RoutesFile = Annotated[
    Path | None,
    typer.Option("--routes", metavar="FILE", help="The routes file.", show_default="BRIDGE_ROUTES_FILE"),
]
RouteName = Annotated[str | None, typer.Option("--route", metavar="NAME", help="Only this route.")]

_ROUTES_AT_ONCE = 8  # each has connections of its own to the bus and the ledger


def chosen_routes(file: Path | None, name: str | None, **overrides: Any) -> "Routes":
    """The named route, or all of them."""
    from bridge.drain.settings import UNNAMED, load_routes

    routes = load_routes(file, **overrides)
    if name is None:
        return routes
    if UNNAMED in routes:
        raise BridgeError("--route needs a routes file: pass --routes FILE or set BRIDGE_ROUTES_FILE")
    if name not in routes:
        raise BridgeError(f"there is no route {name!r}; the routes are {', '.join(routes)}")
    return {name: routes[name]}


def only_route(routes: "Routes") -> "BridgeSettings":
    if len(routes) > 1:
        raise BridgeError(f"there are several routes: pass --route with one of {', '.join(routes)}")
    return next(iter(routes.values()))


def on_each_route(
    routes: "Routes", work: Callable[["BridgeSettings"], Awaitable[T]], at_once: int = _ROUTES_AT_ONCE
) -> dict[str, T | BridgeError]:
    """A route that fails has its error as its result, so that it hides no other route."""
    turns = asyncio.Semaphore(at_once)

    async def attempt(settings: "BridgeSettings") -> T | BridgeError:
        try:
            async with turns:
                return await work(settings)
        except BridgeError as error:
            return error

    async def attempt_all() -> list[T | BridgeError]:
        return await asyncio.gather(*map(attempt, routes.values()))

    return dict(zip(routes, run_quietly(attempt_all()), strict=True))


def report(
    results: Mapping[str, T | BridgeError],
    show: Callable[[T], object],
    *,
    as_json: bool,
    problems: Callable[[T], Sequence[str]] = lambda _: (),
    has_content: Callable[[T], bool] = lambda _: True,
    beside: Mapping[str, object] = {},
) -> None:
    """Prints each route's result, under its name if there are several. Then raises their problems, if any.

    `beside` has further fields for the JSON.
    """
    several = len(results) > 1
    if several and as_json:
        failures = {name: {"error": str(e)} for name, e in results.items() if isinstance(e, BridgeError)}
        print_json({"routes": {**results, **failures}, **beside})
    found: dict[str, Sequence[str]] = {}
    printed = False
    for name, result in results.items():
        if several and not as_json and not isinstance(result, BridgeError) and has_content(result):
            if printed:
                print_line("")
            print_line(f"== route {name}")
            printed = True
        if isinstance(result, BridgeError):
            found[name] = [str(result)]
            continue
        found[name] = problems(result)
        if not as_json:
            show(result)
        elif not several:
            print_json({**vars(result), **beside} if beside else result)
    if texts := [route_prefix(name, results) + text for name, each in found.items() for text in each]:
        raise BridgeError("; ".join(texts))


def route_prefix(name: str, routes: Mapping[str, object]) -> str:
    return f"route {name}: " if len(routes) > 1 else ""
