"""The bridge's settings."""

from bridge.drain.settings.bridge import BridgeSettings, LedgerSettings, TickSettings
from bridge.drain.settings.bus import UP_FILE, BusSettings
from bridge.drain.settings.events import EventSettings
from bridge.drain.settings.request import RequestSettings
from bridge.drain.settings.target import TargetSettings
from bridge.drain.settings.tls import tls_context

__all__ = [
    "UP_FILE",
    "BridgeSettings",
    "BusSettings",
    "EventSettings",
    "LedgerSettings",
    "RequestSettings",
    "TargetSettings",
    "TickSettings",
    "tls_context",
]
