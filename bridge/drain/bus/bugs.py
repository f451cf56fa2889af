"""Tells a bug of ours from a failure of the bus, so that it is neither lost nor taken for an outage."""

import asyncio
import traceback

from azure.core.exceptions import AzureError

from bridge.errors import BridgeError


def is_bug(error: BaseException) -> bool:
    """The SDK raises errors of any type when a link breaks, so the place that raised one decides."""
    error = _unwrapped(error)
    if isinstance(error, AzureError | OSError | BridgeError) or type(error).__module__.startswith("azure."):
        return False
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    known = [name for name in modules if name.startswith(("bridge.", "azure."))]
    return bool(known) and known[-1].startswith("bridge.")


def describe_bug(error: BaseException) -> str:
    """Leaves out the error's text, which may quote a message."""
    return f"the bridge met a bug ({type(_unwrapped(error)).__name__}), and its log has the traceback"


def report_bug(error: BaseException) -> None:
    """Hands it to the event loop's exception handler, where a replica logs it and turns unhealthy."""
    context = {"message": "a bug in the bridge", "exception": _unwrapped(error), "is_bug": True}
    asyncio.get_running_loop().call_exception_handler(context)


def _unwrapped(error: BaseException) -> BaseException:
    """The SDK wraps what our code raises inside one of its calls."""
    while isinstance(error, AzureError) and isinstance(error.inner_exception, Exception):
        error = error.inner_exception
    return error
