"""The local bus of `sbridge up`, which gains the entities of routes while it runs."""

from bridge.drain.settings import Destination, Routes
from bridge.errors import BridgeError
from bridge.localbus import LocalBus
from bridge.localbus.entities.namespace import subscription_path
from bridge.localbus.entities.queue import MessageQueue
from bridge.localbus.entities.session_queue import SessionQueue


class RoutesBus(LocalBus):
    def add_entities(self, routes: Routes, destinations: list[Destination]) -> None:
        """For every route that names no namespace of its own. Existing entities keep their messages."""
        ours = [route for route in routes.values() if route.namespace.endswith(f":{self.port}")]
        for route in ours:
            if isinstance(self._declare(route.entity, route.sessions), SessionQueue) != route.sessions:
                raise BridgeError(
                    f"`sessions` cannot change for {route.entity}, which is already on the local bus; "
                    "start `sbridge up` again"
                )
        here = [each for each in destinations if each.bus.namespace.endswith(f":{self.port}")]
        topics = [route.response_topic for route in ours] + [d.bus.queue_or_topic for d in here if d.is_topic]
        for topic in filter(None, topics):
            self._declare(subscription_path(f"{topic}/all"), sessions=False)

    def _declare(self, name: str, sessions: bool) -> MessageQueue:
        return self._call(lambda: self._namespace.declare(name, SessionQueue if sessions else MessageQueue))
