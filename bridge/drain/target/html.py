"""Recognises a web page, which is what a gateway answers with when it wants a person to sign in."""

import json
import re

_SNIFFED_BYTES = 1024 * 1024
_PROLOG = re.compile(r"(?:[\s\ufeff]+|<!--.*?-->|<\?.*?>)*+", re.DOTALL)
# The doctype and the first three tags are optional, so a document can begin with any of the others.
_DOCUMENT_TAG = re.compile(
    r"<(?:!doctype\s*html|(?:\w+:)?html|head|body|title|meta|link|base|style|script|noscript|form|frameset|iframe)"
    r"[\s/>]",
    re.IGNORECASE,
)


def is_html_document(content: bytes, content_type: str, *, complete: bool = True) -> bool:
    """The content decides, because many frameworks label a plain `ok` as HTML."""
    start = content[:_SNIFFED_BYTES]
    text = _PROLOG.sub("", start.decode(json.detect_encoding(start), errors="replace"), count=1)
    if _DOCUMENT_TAG.match(text):
        return True
    if "html" not in content_type.lower():
        return False
    if text.startswith("<"):
        return not complete or bool(_DOCUMENT_TAG.search(text))
    return not complete and not text
