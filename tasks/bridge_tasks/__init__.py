"""The bridge under Celery: `install(app)` for an app of your own, or `celery -A bridge_tasks worker`."""

from typing import Any

from bridge_tasks.embedded import install

__all__ = ["install"]


def __getattr__(name: str) -> Any:
    """`celery -A` asks for `app`. It is made only then, because making it takes over logging."""
    if name != "app":
        raise AttributeError(name)
    from bridge_tasks.standalone import app

    return app
