"""Access tokens of this process's own Entra identity."""

import functools
import os
import re
import threading
import time
from typing import TYPE_CHECKING

from bridge.errors import BridgeError

if TYPE_CHECKING:
    from azure.core.credentials import AccessToken, TokenCredential
    from azure.core.credentials_async import AsyncTokenCredential

_RENEW_SECONDS = 300  # before a token expires
_LAST_USE_SECONDS = 10
_RETRY_SECONDS = 5


class NoEntraToken(BridgeError):
    """Its text quotes only Entra's codes, because the SDK's words may repeat a secret."""


def async_credential() -> "AsyncTokenCredential":
    from azure.identity.aio import DefaultAzureCredential  # slow to import, and seldom needed

    return DefaultAzureCredential()


@functools.cache
def _credential(_process: int) -> "TokenCredential":
    """A fork makes its own, since a credential holds connections."""
    from azure.identity import DefaultAzureCredential  # slow to import, and seldom needed

    return DefaultAzureCredential()


def fetch_token(scope: str, setting: str) -> "AccessToken":
    try:
        return _credential(os.getpid()).get_token(scope)
    except Exception as error:  # each credential in the SDK's chain raises errors of its own
        causes = ", ".join(
            [type(error).__name__, *dict.fromkeys(re.findall(r"AADSTS\d{5,7}", str(error)))][:3]
        )
        raise NoEntraToken(
            f"no Entra token ({causes}; check the identity, AZURE_CLIENT_ID and {setting})"
        ) from None


class KeptToken:
    """It stays in use while it is valid, even if its renewal fails."""

    def __init__(self, scope: str, setting: str) -> None:
        self._scope, self._setting, self._lock = scope, setting, threading.Lock()
        self._text, self._renew_at, self._expires_at = "", 0.0, 0.0

    @property
    def is_due(self) -> bool:
        """Whether `text` may block."""
        return time.time() >= self._renew_at

    def text(self) -> str:
        if self.is_due and self._lock.acquire(blocking=not self._is_usable):
            try:
                self._renew()
            finally:
                self._lock.release()
        return self._text

    @property
    def _is_usable(self) -> bool:
        return time.time() < self._expires_at - _LAST_USE_SECONDS

    def _renew(self) -> None:
        try:
            if self.is_due:
                self._text, self._expires_at = fetch_token(self._scope, self._setting)
        except NoEntraToken:
            if not self._is_usable:
                raise
        self._renew_at = max(self._expires_at - _RENEW_SECONDS, time.time() + _RETRY_SECONDS)


@functools.cache
def kept_token(scope: str, setting: str, _process: int) -> KeptToken:
    return KeptToken(scope, setting)
