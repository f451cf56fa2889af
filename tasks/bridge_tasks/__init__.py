"""The bridge under Celery: `install(app)` for an app of your own, or `celery -A bridge_tasks worker`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from celery import Celery

__all__ = ["install"]


def install(app: "Celery") -> None:
    """Adds the drain task and its beat entry. Each worker that takes the task also runs a replica."""
    from bridge_tasks.embedded import embed  # it loads the Azure SDK, which `task_sender` does not need

    embed(app)


def __getattr__(name: str) -> Any:
    """`celery -A` asks for `app`. It is made only then, because making it takes over logging."""
    if name != "app":
        raise AttributeError(name)
    from bridge_tasks.standalone import app

    return app
