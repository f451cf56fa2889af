"""The token that the target asks for."""

import contextlib
import re
from pathlib import Path

from bridge.drain.settings import TargetSettings
from bridge.settings import SettingsError


class Token:
    def __init__(self, settings: TargetSettings) -> None:
        self._header, self._file = settings.token_header, settings.token_file
        self._version: tuple[int, ...] = ()
        self._headers: dict[str, str] = {}
        if settings.token:
            self._use(settings.token.get_secret_value(), "BRIDGE_TARGET_TOKEN")
        elif self._file:
            self._read(self._file)

    def headers(self) -> dict[str, str]:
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
