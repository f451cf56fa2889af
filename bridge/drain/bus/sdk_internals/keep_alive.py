"""The SDK's keep-alive task, which would also read the socket and would delay closing."""

from typing import Any, cast

from azure.servicebus.aio import ServiceBusReceiver


def stop_keep_alive(receiver: ServiceBusReceiver) -> None:
    client = cast(Any, receiver._handler)
    if client._keep_alive_thread:
        client._keep_alive_thread.cancel()
    client._keep_alive_thread = None
