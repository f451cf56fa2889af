"""An in-memory stand-in for Service Bus, for development and tests."""

from bridge.localbus.entities.base import EntityCounts
from bridge.localbus.server import LocalBus

__all__ = ["EntityCounts", "LocalBus"]
