"""The bridge's settings."""

from bridge.drain.settings.bus import BusSettings
from bridge.drain.settings.destinations import Destination
from bridge.drain.settings.events import EventSettings
from bridge.drain.settings.mapping import RequestSettings
from bridge.drain.settings.route import BridgeSettings, LedgerSettings, TickSettings
from bridge.drain.settings.routes import (
    UNNAMED,
    Routes,
    load_destinations,
    load_routes,
    route_environment,
    stand_in_namespace,
)
from bridge.drain.settings.target import TargetSettings

__all__ = [
    "UNNAMED",
    "BridgeSettings",
    "BusSettings",
    "Destination",
    "EventSettings",
    "LedgerSettings",
    "RequestSettings",
    "Routes",
    "TargetSettings",
    "TickSettings",
    "load_destinations",
    "load_routes",
    "route_environment",
    "stand_in_namespace",
]
