"""What the target asks for to let the bridge in: a token from the settings, a file or an issuer."""

import asyncio
import contextlib
import math
import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import httpx
import structlog

from bridge.drain.settings import TargetSettings
from bridge.drain.target.issuers import Fetch, TokenUnavailable, fetch_entra_token, fetch_oauth_token
from bridge.extras import require_extra
from bridge.outbound import proxy_for
from bridge.settings import SettingsError

log = structlog.get_logger()

_RENEW_SECONDS = 300  # before a token expires
_LAST_USE_SECONDS = 10  # before it expires, so that it is still valid when it arrives
_RETRY_SECONDS = 5


class Credential:
    """This base class sends nothing."""

    async def headers(self) -> Mapping[str, str]:
        """Raises TokenUnavailable."""
        return {}

    def note_answer(self, sent: Mapping[str, str], status: int | None) -> None:
        """Takes the status with which the target answered those headers."""

    async def replace_if_refused(self, sent: Mapping[str, str], status: int | None) -> bool:
        """As `note_answer`. Returns True if the target refused the token and there is now another."""
        return False

    async def close(self) -> None:
        pass


def credential_for(settings: TargetSettings) -> Credential:
    if settings.oauth_token_url:
        proxy_for(httpx.URL(settings.oauth_token_url))  # so that a wrong proxy stops the start
        return IssuedToken(partial(fetch_oauth_token, settings))
    if settings.entra_scope:
        require_extra("entra", "azure.identity", "BRIDGE_TARGET_ENTRA_SCOPE")
        return IssuedToken(partial(fetch_entra_token, settings))
    return GivenToken(settings) if settings.token or settings.token_file else Credential()


class IssuedToken(Credential):
    """One fetch serves every caller. A token that is still valid is used while the next is fetched."""

    def __init__(self, fetch: Fetch, clock: Callable[[], float] = time.monotonic) -> None:
        self._fetch, self._clock = fetch, clock
        self._headers: Mapping[str, str] = {}
        self._fetching: asyncio.Task[str | None] | None = None
        self._renew_at = self._usable_until = self._replaceable_at = -math.inf

    async def headers(self) -> Mapping[str, str]:
        now = self._clock()
        if now >= self._renew_at:
            self._fetching = self._fetching or asyncio.create_task(self._renew())
            if now >= self._usable_until and (error := await asyncio.shield(self._fetching)):
                raise TokenUnavailable(error)
        return self._headers

    def note_answer(self, sent: Mapping[str, str], status: int | None) -> None:
        if sent is self._headers and status not in (None, 401):
            self._replaceable_at = -math.inf

    async def replace_if_refused(self, sent: Mapping[str, str], status: int | None) -> bool:
        self.note_answer(sent, status)
        if status != 401:
            return False
        # A target that refuses every token must not cause a fetch for every call.
        if sent is self._headers and self._clock() >= self._replaceable_at:
            self._renew_at = self._usable_until = -math.inf
            self._replaceable_at = self._clock() + _RETRY_SECONDS
        return await self.headers() != sent

    async def close(self) -> None:
        if fetching := self._fetching:
            fetching.cancel()
            await asyncio.wait([fetching])

    async def _renew(self) -> str | None:
        """Returns why it failed, if it did."""
        asked_at = self._clock()
        try:
            token = await self._fetch()
        except TokenUnavailable as error:
            log.warning("token_unavailable", error=str(error))
            self._renew_at = min(self._clock() + _RETRY_SECONDS, self._usable_until)
            return str(error)
        finally:
            self._fetching = None
        self._headers = {"Authorization": f"Bearer {token.text}"}
        self._renew_at = asked_at + token.lifetime - min(_RENEW_SECONDS, token.lifetime / 2)
        self._usable_until = asked_at + token.lifetime - min(_LAST_USE_SECONDS, token.lifetime / 4)
        return None


class GivenToken(Credential):
    def __init__(self, settings: TargetSettings) -> None:
        self._header, self._file = settings.token_header, settings.token_file
        self._version: tuple[int, ...] = ()
        self._headers: dict[str, str] = {}
        if settings.token:
            self._use(settings.token.get_secret_value(), "BRIDGE_TARGET_TOKEN")
        elif self._file:
            self._read(self._file)

    async def headers(self) -> Mapping[str, str]:
        if self._file:
            with contextlib.suppress(SettingsError):  # the file is being replaced; keep the last token
                self._read(self._file)
        return self._headers

    def _read(self, file: Path) -> None:
        try:
            stat = file.stat()
            version = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
            if version != self._version:
                self._use(file.read_text("utf-8-sig", errors="replace").strip(), "BRIDGE_TARGET_TOKEN_FILE")
                self._version = version
        except OSError as error:
            raise SettingsError(f"BRIDGE_TARGET_TOKEN_FILE: {error.strerror}") from None

    def _use(self, token: str, setting: str) -> None:
        if not re.fullmatch("[ -~]+", token):
            raise SettingsError(f"{setting}: a token is one line of ASCII text")
        bearer = "Bearer " + re.sub("(?i)^bearer +", "", token)
        self._headers = {self._header: token} if self._header else {"Authorization": bearer}
