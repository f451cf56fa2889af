"""What one connection may do. Only a key's name is checked, never a signature."""

from collections.abc import Collection, Mapping
from typing import Literal
from urllib.parse import parse_qs

from bridge.localbus.errors import Unauthorized

Right = Literal["Listen", "Send"]
Keys = Mapping[str, Collection[Right]]

ROOT_KEY = "RootManageSharedAccessKey"


class Permissions:
    """If the bus has no keys, every token has every right."""

    def __init__(self, keys: Keys | None) -> None:
        self._keys: Keys | None = None if keys is None else {ROOT_KEY: ("Listen", "Send"), **keys}
        self._rights: Collection[Right] = ()

    def put_token(self, token: str) -> None:
        if self._keys is None:
            return
        name = parse_qs(token.removeprefix("SharedAccessSignature ")).get("skn", [""])[0]
        if name not in self._keys:
            raise Unauthorized("InvalidSignature: The token has an invalid signature.")
        self._rights = self._keys[name]

    def require(self, right: Right) -> None:
        if self._keys is not None and right not in self._rights:
            raise Unauthorized(
                f"Unauthorized access. '{right}' claim(s) are required to perform this operation."
            )
