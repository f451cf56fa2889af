"""The calls that give each view its data."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi import Path as InPath

from bridge import audit, exact_json
from bridge.admin.audit_trail import latest_actions
from bridge.admin.dead_letters.selection import EVERY_DEAD_LETTER
from bridge.admin.status import RECENT_SECONDS
from bridge.errors import BridgeError
from bridge.web.service.backups import list_backups
from bridge.web.service.dead_letters import selection_of
from bridge.web.service.reading import View
from bridge.web.service.replies import State, reply
from bridge.web.service.state import PageState
from bridge.web.service.watched_route import WatchedRoute

router = APIRouter(prefix="/page")

_ACTIONS_PER_PAGE = 50


@router.get("/routes")
async def list_routes(state: State) -> Response:
    routes = await _of_each(state, state.routes, lambda each: each.status.view())
    return reply(
        {
            "routes": routes,
            "routes_error": state.routes_error,
            "recent_seconds": RECENT_SECONDS,
            "operations": state.operations.views(),
            "unfinished": any(each[part]["age"] is None for each in routes for part in ("bus", "ledger")),
        }
    )


@router.get("/dead-letters")
async def list_dead_letters(
    state: State,
    route: str | None = None,
    reason: str | None = None,
    group: str | None = None,
    where: str | None = None,
    cursor: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    names = [route] if route else list(state.routes)
    try:
        selection, problem = selection_of(reason or None, group or None, where or None), None
    except BridgeError as error:  # the view stays, so that the condition can be corrected
        selection, problem, names = EVERY_DEAD_LETTER, str(error), []
    offset = cursor if len(names) == 1 else None
    routes = await _of_each(state, names, lambda each: each.dead_letters.listing(selection, offset))
    return reply(
        {
            "routes": routes,
            "problem": problem,
            "route_names": list(state.routes),
            "operations": state.operations.views(),
            "backups": await list_backups(state),
            "unfinished": bool(state.operations.running)
            or any(
                each["reading_for"] is not None or not (each["complete"] or each["error"]) for each in routes
            ),
        }
    )


@router.get("/dead-letters/{number}")
async def read_dead_letter(
    state: State, number: Annotated[int, InPath(ge=1, lt=2**63)], route: str = ""
) -> Response:
    found = await state.route(route).dead_letters.detail(number)
    own = [each for each in state.operations.views() if (each["route"], each["only"]) == (route, str(number))]
    return reply(found | {"route": route, "number": str(number), "operations": own})


@router.get("/message")
async def find_message(
    state: State, search: Annotated[str, Query(max_length=1000)] = "", asked: str = ""
) -> Response:
    return reply(await state.searches.view(state.routes, search, asked) if search.strip() else {"routes": []})


@router.get("/audit")
async def list_actions(
    state: State, request: Request, cursor: Annotated[float | None, Query(gt=0)] = None
) -> Response:
    """The ledger's and the queue's, in one order. If one of them cannot be read, the other is still shown."""
    entries, errors, more = [], [], False
    try:
        entries += await latest_actions(state.any_route, _ACTIONS_PER_PAGE + 1, cursor)
    except BridgeError as error:
        errors.append(str(error))
    try:
        if queue := request.app.state.queue:
            page = exact_json.loads((await queue.forward(request)).body)
            entries, more = entries + page["actions"], bool(page["next_cursor"])
    except (BridgeError, KeyError) as error:
        errors.append(f"the queue's actions cannot be read: {error}")
    return reply(audit.page_of(entries, _ACTIONS_PER_PAGE, more=more) | {"errors": errors})


async def _of_each(
    state: PageState, names: Iterable[str], view: Callable[[WatchedRoute], Awaitable[View]]
) -> list[View]:
    routes = {name: state.route(name) for name in names}
    views = await asyncio.gather(*map(view, routes.values()))
    return [
        {"name": name, "entity": route.settings.entity, **found}
        for (name, route), found in zip(routes.items(), views, strict=True)
    ]
