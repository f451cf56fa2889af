"""The app `bridge.django`."""

from django.apps import AppConfig


class OutboxConfig(AppConfig):  # type: ignore[misc]
    name = "bridge.django"
    label = "sbridge"
