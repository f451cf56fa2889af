"""What the page's calls have in common: the shared state, and replies in JSON."""

import json
import time
from datetime import datetime
from typing import Annotated, Any

from fastapi import Depends, Request, Response

from bridge.web.files import HEADERS
from bridge.web.service.reading import View, view_of
from bridge.web.service.state import PageState


async def _state_of(request: Request) -> PageState:
    state: PageState = request.app.state.page
    state.follow_file()
    return state


async def _name_of(request: Request) -> str:
    return str(request.scope["caller"].name)


State = Annotated[PageState, Depends(_state_of)]
Who = Annotated[str, Depends(_name_of)]


def reply(content: View, code: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Adds `now`, so that ages are right whatever the browser's clock says."""
    text = json.dumps({"now": time.time(), **content}, default=_plain)
    return Response(text, code, HEADERS | (headers or {}), "application/json")


def _plain(value: Any) -> Any:
    return value.timestamp() if isinstance(value, datetime) else view_of(value)
