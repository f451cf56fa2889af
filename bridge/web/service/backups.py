"""The backups in this folder: listing, downloading and deleting them."""

import asyncio
from contextlib import suppress
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from bridge.admin.audit_trail import audited
from bridge.admin.dead_letters.backup import BackupSummary, default_backups, summary_of
from bridge.errors import BridgeError
from bridge.serving.errors import HttpError
from bridge.web.files import HEADERS
from bridge.web.service.replies import State, Who, reply
from bridge.web.service.state import PageState

router = APIRouter(prefix="/page")

_MOST_SHOWN = 50


@router.get("/backups/{name}")
async def download_backup(state: State, who: Who, name: str) -> Response:
    path = _named(state, name)
    async with audited(state.any_route, who, "download", f"the backup {name}"):
        return FileResponse(path, headers=HEADERS, media_type="application/jsonl", filename=name)


@router.post("/backups/{name}/delete")
async def delete_backup(state: State, who: Who, name: str) -> Response:
    path = _named(state, name)
    async with audited(state.any_route, who, "delete", f"the backup {name}"):
        try:
            await asyncio.to_thread(path.unlink, missing_ok=True)
        except OSError as error:
            raise BridgeError(f"cannot delete the backup: {error.strerror}") from None
    return reply({})


async def list_backups(state: PageState) -> list[BackupSummary]:
    return await asyncio.to_thread(_summaries, _finished(state)[:_MOST_SHOWN])


def _summaries(paths: list[Path]) -> list[BackupSummary]:
    found = []
    for path in paths:
        with suppress(OSError):
            found.append(summary_of(path))
    return found


def _finished(state: PageState) -> list[Path]:
    unfinished = {operation.backup for operation in state.operations.running}
    return [path for path in default_backups() if path not in unfinished]


def _named(state: PageState, name: str) -> Path:
    for path in _finished(state):
        if path.name == name:
            return path
    raise HttpError(404, "no such backup")
