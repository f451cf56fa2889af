"""Calls to the target, with its headers and credential. Each ends in a Reply, whatever the target does."""

import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx
from multidict import CIMultiDict

from bridge.drain.domain.request import Request
from bridge.drain.domain.verdict import LONGEST_RETRY_AFTER, Reply
from bridge.drain.settings import TargetSettings
from bridge.drain.target.credentials import credential_for
from bridge.drain.target.html import is_html_document
from bridge.drain.target.issuers import TokenUnavailable
from bridge.drain.target.rate_limit import PostRateLimit, Turn
from bridge.drain.target.redaction import Redactor
from bridge.http_session import HttpSession, NoResponse

_LONGEST_REPLY = 1024 * 1024
_LONGEST_JOB = 40 * 1024 * 1024  # with its arguments and its result


class TargetClient:
    def __init__(self, settings: TargetSettings) -> None:
        self.url = httpx.URL(settings.target_url)
        self._signals_url = self.url.copy_with(path=f"{self.url.path.rstrip('/').rpartition('/')[0]}/signals")
        self.rate_limit = PostRateLimit(settings.rate_limit)
        self.credential = credential_for(settings)
        self.redactor = Redactor(settings)
        self._templates, self._accept_html = settings.header_templates, settings.accept_html
        self._http = HttpSession(self.url, settings.timeout_seconds, reports_sending=self.rate_limit.is_set)

    def headers_for(self, fields: Mapping[str, str]) -> dict[str, str]:
        """Fills `BRIDGE_TARGET_HEADERS`. A header is left out if it is empty or lacks a required field."""
        return {
            name: value
            for name, template in self._templates.items()
            if all(each.optional or each.field in fields for each in template.placeholders)
            and (value := template.fill(fields).strip())
        }

    async def post(self, request: Request, turn: Turn | None = None) -> Reply:
        headers = self.headers_for(request.header_fields) | request.headers
        url = self._signals_url if request.is_signal else self.url
        return await self.call("POST", url, request.content, headers, turn=turn)

    async def ask(self, method: str, path: str, fields: Mapping[str, str], content: bytes = b"") -> Reply:
        url, headers = self.url.copy_with(raw_path=path.encode()), self.headers_for(fields)
        return await self.call(method, url, content, headers, longest_reply=_LONGEST_JOB)

    async def call(
        self,
        method: str,
        url: httpx.URL,
        content: bytes = b"",
        headers: Mapping[str, str] | None = None,
        *,
        longest_reply: int = _LONGEST_REPLY,
        turn: Turn | None = None,
    ) -> Reply:
        """Sends the credential, so `url` must belong to the target. A POST of jobs needs a `turn`."""

        async def send(credential: Mapping[str, str], turn: Turn | None) -> Reply:
            self.redactor.remember(credential)
            every = CIMultiDict({"Content-Type": "application/json", **(headers or {}), **credential})
            on_sending = turn.use if turn else None
            try:
                status, received, answer, error = await self._http.send(
                    method, url, every, content, longest=longest_reply, on_sending=on_sending
                )
            except NoResponse as cause:
                return Reply(None, error=str(cause), sent=cause.sent, timed_out=cause.timed_out)
            return Reply(status, answer, _retry_after(received), received, error)

        try:
            credential = await self.credential.headers()
            reply = await send(credential, turn)
            if await self.credential.replace_if_refused(credential, reply.status):
                async with self.rate_limit.turn(needed=turn is not None) as second_turn:
                    credential = await self.credential.headers()
                    reply = await send(credential, second_turn)
                self.credential.note_answer(credential, reply.status)
        except TokenUnavailable as error:
            return Reply(None, error=str(error), sent=False, no_token=True)
        if reply.succeeded and not self._accept_html:
            label = reply.headers.get("Content-Type", "")
            if is_html_document(reply.content, label, complete=not reply.error):
                return replace(reply, page=True)
        return self.redactor.redact(reply)

    async def close(self) -> None:
        await self.credential.close()
        await self._http.close()


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds. A date counts from the answer's own `Date`, since our clock may differ."""
    if (value := headers.get("Retry-After")) is None:
        return None
    try:
        seconds = float(value)
    except ValueError:
        try:
            now = parsedate_to_datetime(headers["Date"]) if "Date" in headers else datetime.now(UTC)
            seconds = parsedate_to_datetime(value).timestamp() - now.timestamp()
        except (ValueError, OverflowError):
            return None
    return None if math.isnan(seconds) else min(max(seconds, 0), LONGEST_RETRY_AFTER)
