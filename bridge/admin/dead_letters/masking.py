"""Masks the ids and numbers in a description, so that dead letters with one cause read the same."""

import re
from collections.abc import Iterable

_MASK = "#"
_LONGEST = 1000  # the broker cuts a long description, and the place of that cut moves with the ids before it
_SHORTEST_OWN_ID = 6  # a shorter one may also be an ordinary word

_UUID_OR_EMAIL = re.compile(
    r"(?i)\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"
)
_STANDARD = r"(?i:\b(?:(?:UTF|SHA|RFC|ISO)[- ]?\d{1,5}|base64)\b)"  # its number is part of its name
_WORD_WITH_DIGIT = re.compile(rf"({_STANDARD})|(?<![^\W_])[^\W\d_]*+\d[^\W_]*")
_HEXADECIMAL = re.compile(r"(?i)[0-9a-f]{6,}")
_NAME_WITH_NUMBER = re.compile(r"(\D*)\d+((?:[A-Z]?[a-z]{2,}+)*+|[a-z])")  # OrderPlacedV2, S3Upload, 30s
_JOINED_MASKS = re.compile(r"(?:(?<!\w)-)?#(?:[-.,:/+]#)*")  # a signed number, a date, an IP address


def masked(description: str, own_ids: Iterable[str | None] = ()) -> str:
    """`own_ids` are those of the message, which are masked even if they have no digit."""
    for own in own_ids:
        if own and len(own) >= _SHORTEST_OWN_ID and not re.search(r"\d", own):
            description = description.replace(own, _MASK)
    text = _WORD_WITH_DIGIT.sub(_masked_word, _UUID_OR_EMAIL.sub(_MASK, description))
    return " ".join(_JOINED_MASKS.sub(_MASK, text).split())[:_LONGEST]


def _masked_word(word: re.Match[str]) -> str:
    """A name keeps its letters, because two types or fields are two causes."""
    if standard := word[1]:
        return standard
    name = None if _HEXADECIMAL.fullmatch(word[0]) else _NAME_WITH_NUMBER.fullmatch(word[0])
    return f"{name[1]}{_MASK}{name[2]}" if name else _MASK
