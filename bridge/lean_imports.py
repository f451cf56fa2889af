"""Imports libraries without optional parts that a long-running process would keep in memory unused."""

import importlib
import sys
from typing import Any, cast

# Each library goes on without a part that it cannot import. The user's code can still import that part.
_UNUSED = {
    "httpx": "httpx._main",  # its command line
    "alembic": "mako.ext.pygmentplugin",  # the colours of error pages
    "structlog": "rich",  # the colours of tracebacks, so this is not for a process with the user's code
}


def import_lean(*libraries: str) -> None:
    for library in libraries:
        if (part := _UNUSED[library]) not in sys.modules:
            sys.modules[part] = cast(Any, None)
            importlib.import_module(library)
            del sys.modules[part]
