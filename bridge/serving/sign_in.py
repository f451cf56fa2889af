"""The calls with which the page signs a person in."""

import time
from typing import TYPE_CHECKING

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, ValidationError

from bridge.serving.errors import HttpError

if TYPE_CHECKING:
    from bridge.serving.oidc import Oidc

router = APIRouter(prefix="/page/sign-in", include_in_schema=False)

_MOST_BYTES = 16 * 1024  # since anyone may call


class _SignIn(BaseModel):
    redirect_uri: str = Field(min_length=1)
    code: str = "-"
    verifier: str = "-"


@router.get("")
async def read_choices(request: Request) -> JSONResponse:
    access = request.scope["access"]
    with_issuer = bool(access.oidc and access.oidc.client_id)
    return _reply(
        {"now": time.time(), "issuer": with_issuer, "tokens": access.has_fixed_tokens or not with_issuer}
    )


@router.post("/begin")
async def begin(request: Request) -> JSONResponse:
    return _reply(await _oidc(request).begin_sign_in((await _read(request)).redirect_uri))


@router.post("/finish")
async def finish(request: Request) -> JSONResponse:
    sent = await _read(request)
    return _reply({"token": await _oidc(request).finish_sign_in(sent.redirect_uri, sent.code, sent.verifier)})


def _oidc(request: Request) -> "Oidc":
    oidc: Oidc | None = request.scope["access"].oidc
    if not (oidc and oidc.client_id):
        raise HttpError(404, "signing in needs SBRIDGE_OIDC_CLIENT_ID")
    return oidc


async def _read(request: Request) -> _SignIn:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MOST_BYTES:
            raise HttpError(413, "body: too large for a sign-in")
    try:
        return _SignIn.model_validate_json(body)
    except ValidationError:
        raise HttpError(422, "body: not a sign-in") from None


def _reply(content: object) -> JSONResponse:
    return JSONResponse(content, headers={"Cache-Control": "no-store"})
