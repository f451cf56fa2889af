"""Keeps libraries from loading optional parts that our own processes never use: up to 10 MB in each."""

import importlib
import sys
from typing import Any, cast


def skip_unused_parts() -> None:
    """Call it before the libraries are imported. Each goes on without a part that it cannot import."""
    modules = cast("dict[str, Any]", sys.modules)
    modules.setdefault("httpx._main", None)  # its command line
    modules.setdefault("mako.ext.pygmentplugin", None)  # the colours of error pages, for alembic
    if "rich" not in modules:  # structlog would colour tracebacks with it, but commands and jobs may need it
        modules["rich"] = None
        importlib.import_module("structlog")
        del modules["rich"]
