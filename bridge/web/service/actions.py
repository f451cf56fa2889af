"""The calls by which an operator acts on the bridge."""

from collections import Counter
from datetime import datetime
from typing import Annotated, Self

import structlog
from fastapi import APIRouter, Body, Response
from pydantic import BaseModel, Field, model_validator

from bridge.admin.audit_trail import audited
from bridge.admin.dead_letters.detail import read_dead_letters
from bridge.admin.dead_letters.replay import replay_warning
from bridge.admin.dead_letters.selection import pattern_of
from bridge.admin.message_summary import MessageSummary
from bridge.audit import in_words
from bridge.drain.domain.verdict import CONFLICT
from bridge.errors import BridgeError
from bridge.serving.errors import HttpError
from bridge.web.service.dead_letters import selection_of
from bridge.web.service.operations import DeadLetterOperation, Verb
from bridge.web.service.replies import State, Who, reply
from bridge.web.service.watched_route import WatchedRoute

log = structlog.get_logger()

router = APIRouter(prefix="/page")

_MOST_REASONS = 10  # that a dialog names

Text = Annotated[str, Body(embed=True)]
Flag = Annotated[bool, Body(embed=True)]


class _Intent(BaseModel, extra="forbid"):
    """With no filter it means every dead letter of the route."""

    verb: Verb
    route: str
    reason: str | None = None
    group: str | None = None
    where: str | None = None
    sequence_number: int | None = Field(None, ge=1, lt=2**63)
    enqueued_at: datetime | None = None  # as the tab shows it, since another message may have that number
    body: bytes | None = None

    @model_validator(mode="after")
    def _edits_one(self) -> Self:
        if self.body is not None and (self.verb != "replay" or self.sequence_number is None):
            raise ValueError("a body is for the replay of one dead letter")
        return self


@router.post("/routes/pause")
async def set_paused(state: State, who: Who, route: Text, paused: Flag) -> Response:
    return reply(await state.route(route).status.set_paused(paused, who))


@router.post("/routes/end-waits")
async def end_waits(state: State, who: Who, route: Text) -> Response:
    await state.route(route).status.end_waits(who)
    return reply({})


@router.post("/dead-letters/read")
async def read_dead_letters_again(state: State, route: Text) -> Response:
    state.route(route).dead_letters.read_again()
    return reply({})


@router.post("/operations")
async def plan_operation(state: State, intent: _Intent) -> Response:
    """Counts the dead letters for a dialog. Nothing happens to them until the operation is started."""
    route = state.route(intent.route)
    if state.routes_error and intent.verb == "replay":
        raise HttpError(409, f"the replay cannot start: {state.routes_error}")
    try:
        warning = await replay_warning(route.settings) if intent.verb == "replay" else None
        letters = await _chosen(route, intent)
    except BridgeError as error:  # not a 503, which the page words as an action that may have worked
        raise HttpError(409, f"the {intent.verb} cannot start: {error}") from None
    if not letters:
        raise HttpError(404, "none of these dead letters is left")
    operation = DeadLetterOperation(
        intent.verb,
        intent.route,
        route.settings,
        _subject(intent, letters[0]),
        letters,
        route.dead_letters.forget,
        state.note_end_of,
        intent.body,
        in_words(intent.model_dump(include={"reason", "group", "where", "sequence_number"})),
    )
    state.operations.plan(operation)
    reasons = Counter(letter.reason for letter in letters)
    return reply(
        operation.view()
        | {
            "entity": route.settings.entity,
            "reasons": reasons.most_common(_MOST_REASONS),
            "conflicts": reasons[CONFLICT.reason],
            "still_reading": intent.sequence_number is None and not route.dead_letters.index.complete,
            "warning": warning,
        }
    )


@router.post("/operations/{operation_id}/start")
async def start_operation(state: State, who: Who, operation_id: str, as_new: Flag = False) -> Response:
    return reply(state.operations.start(operation_id, who, as_new).view())


@router.post("/operations/{operation_id}/stop")
async def stop_operation(state: State, who: Who, operation_id: str) -> Response:
    operation = state.operations.find(operation_id)
    operation.removal.stop.set()
    try:
        async with audited(operation.settings, who, "stop", f"the {operation.verb}"):
            pass
    except BridgeError:  # it has stopped all the same
        log.warning("operator_action", who=who, action="stop", subject=f"the {operation.verb}", stored=False)
    return reply(operation.view())


async def _chosen(route: WatchedRoute, intent: _Intent) -> list[MessageSummary]:
    if intent.sequence_number is not None:  # the index may not have reached it yet
        letters = await read_dead_letters(route.settings, [intent.sequence_number])
        return [each.summary for each in letters if intent.enqueued_at in (None, each.summary.enqueued_at)]
    selection = selection_of(intent.reason, intent.group, intent.where)
    await route.dead_letters.index.check(selection)
    return route.dead_letters.index.select(selection)


def _subject(intent: _Intent, first: MessageSummary) -> str:
    if intent.sequence_number is not None:
        return f"message {first.message_id or first.sequence_number}"
    subject = intent.reason or "all dead letters"
    if intent.group is not None:
        subject = ": ".join(filter(None, [first.reason, pattern_of(first)]))
    return subject if intent.where is None else f"{subject} where {intent.where}"
