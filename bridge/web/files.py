"""The page's static files, which anyone may read, and the headers that all of the page is served with."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

router = APIRouter(include_in_schema=False)

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {file.name: file for file in (Path(__file__).parent / "static").iterdir() if file.suffix in _TYPES}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def document(script: str) -> Response:
    """The page, with the script that chooses its views."""
    html = _FILES["index.html"].read_text().replace("app.js", script)
    return Response(html, headers=HEADERS, media_type="text/html")


@router.get("/docs")
def reference() -> Response:
    return static_file("docs.html")


@router.get("/page/static/{name}")
def static_file(name: str) -> Response:
    if (file := _FILES.get(name)) is None:
        raise HTTPException(404, "no such file")
    return Response(file.read_bytes(), headers=HEADERS, media_type=_TYPES[file.suffix])
