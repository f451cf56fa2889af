"""The calls that give each view its data, and the backups."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi import Path as InPath
from fastapi.responses import FileResponse

from bridge import audit, exact_json
from bridge.admin.audit_trail import audited, latest_actions
from bridge.admin.dead_letters.backup import default_backups
from bridge.admin.dead_letters.selection import DeadLetterFilter
from bridge.admin.status import RECENT_SECONDS
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError
from bridge.serving.errors import HttpError
from bridge.web.files import HEADERS
from bridge.web.service.reading import View
from bridge.web.service.replies import State, Who, reply
from bridge.web.service.state import PageState, WatchedRoute

router = APIRouter(prefix="/page")

_MOST_BACKUPS = _ACTIONS_PER_PAGE = 50


@router.get("/routes")
async def list_routes(state: State) -> Response:
    routes = await _of_each(state, state.routes, lambda each: each.status.view())
    return reply({"routes": routes, "recent_seconds": RECENT_SECONDS, "operations": state.operations.views()})


@router.get("/dead-letters")
async def list_dead_letters(
    state: State,
    route: str | None = None,
    reason: str | None = None,
    group: str | None = None,
    cursor: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    names = [route] if route else list(state.routes)
    selection = DeadLetterFilter(reasons=[reason] if reason else (), group=group or None)
    offset = cursor if len(names) == 1 else None
    return reply(
        {
            "routes": await _of_each(state, names, lambda each: each.dead_letters.listing(selection, offset)),
            "route_names": list(state.routes),
            "operations": state.operations.views(),
            "backups": _described(_finished_backups(state)[:_MOST_BACKUPS]),
        }
    )


@router.get("/dead-letters/{number}")
async def read_dead_letter(
    state: State, number: Annotated[int, InPath(ge=1, lt=2**63)], route: str = ""
) -> Response:
    found = await state.route(route).dead_letters.detail(number)
    own = [each for each in state.operations.views() if (each["route"], each["only"]) == (route, str(number))]
    return reply(found | {"route": route, "operations": own})


@router.get("/message")
async def find_message(state: State, search: Annotated[str, Query(max_length=1000)] = "") -> Response:
    names = state.routes if search.strip() else ()
    return reply({"routes": await _of_each(state, names, lambda each: each.searches.view(search))})


@router.get("/backups/{name}")
async def download_backup(state: State, who: Who, name: str) -> Response:
    for path in _finished_backups(state):
        if path.name == name:
            async with audited(_any_route(state), who, "download", f"the backup {name}"):
                return FileResponse(path, headers=HEADERS, media_type="application/jsonl", filename=name)
    raise HttpError(404, "no such backup")


@router.get("/audit")
async def list_actions(
    state: State, request: Request, cursor: Annotated[float | None, Query(gt=0)] = None
) -> Response:
    """The ledger's and the queue's, in one order. If one of them cannot be read, the other is still shown."""
    entries, errors, more = [], [], False
    try:
        entries += await latest_actions(_any_route(state), _ACTIONS_PER_PAGE + 1, cursor)
    except BridgeError as error:
        errors.append(str(error))
    try:
        if queue := request.app.state.queue:
            page = exact_json.loads((await queue.forward(request)).body)
            entries, more = entries + page["actions"], bool(page["next_cursor"])
    except (BridgeError, KeyError) as error:
        errors.append(f"the queue's actions cannot be read: {error}")
    return reply(audit.page_of(entries, _ACTIONS_PER_PAGE, more=more) | {"errors": errors})


def _any_route(state: PageState) -> BridgeSettings:
    """All of them share the ledger."""
    return next(iter(state.routes.values())).settings


async def _of_each(
    state: PageState, names: Iterable[str], view: Callable[[WatchedRoute], Awaitable[View]]
) -> list[View]:
    routes = {name: state.route(name) for name in names}
    views = await asyncio.gather(*map(view, routes.values()))
    return [
        {"name": name, "entity": route.settings.entity, **found}
        for (name, route), found in zip(routes.items(), views, strict=True)
    ]


def _finished_backups(state: PageState) -> list[Path]:
    unfinished = {operation.backup for operation in state.operations.running}
    return [path for path in default_backups() if path not in unfinished]


def _described(backups: list[Path]) -> list[View]:
    found = []
    for path in backups:
        with suppress(FileNotFoundError):
            file = path.stat()
            found.append({"name": path.name, "size": file.st_size, "at": file.st_mtime})
    return found
