"""Keeps up the link on which a receiver peeks, renews locks and settles by lock token."""

import asyncio
from typing import Any, cast

from azure.servicebus._pyamqp.constants import LinkState, ManagementLinkState
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.aio._async_utils import create_authentication

_WORKING = (ManagementLinkState.OPENING, ManagementLinkState.OPEN)
_DETACHED = (LinkState.DETACHED, LinkState.ERROR)


def keep_management_link(receiver: ServiceBusReceiver) -> ServiceBusReceiver:
    """Mends the link before each call, and repeats a call that is under way when the broker detaches it."""
    request = receiver._mgmt_request_response

    async def call_once(*arguments: Any, **options: Any) -> Any:
        await mend_management_link(receiver)
        return await request(*arguments, **options)

    async def call(*arguments: Any, **options: Any) -> Any:
        try:
            return await call_once(*arguments, **options)
        except ValueError:  # how the SDK reports a detached link
            return await call_once(*arguments, **options)

    cast(Any, receiver)._mgmt_request_response = call
    return receiver


async def mend_management_link(receiver: ServiceBusReceiver) -> None:
    """Drops a detached link, so that the SDK opens another, and renews what a working one uses up."""
    client = cast(Any, receiver._handler)
    for node, operation in list(client._mgmt_links.items()) if client else ():
        link = operation._mgmt_link
        if link.state not in _WORKING:  # Azure detaches a link that has been idle
            _free_handles(operation._session)
            # The calls that wait on it are about to raise ValueError. `close` would give them another error.
            link._pending_operations.clear()
            await client._mgmt_links.pop(node).close()
            continue
        operation._mgmt_error = None  # or one refused call would be raised again for ever
        operation._session.outgoing_window = client._outgoing_window  # it is only ever counted down
        replies = link._response_link
        replies._received_delivery_tags.clear()  # each is kept until its settlement, and no reply is settled
        if replies.current_link_credit < replies.link_credit / 2:  # it is granted only once
            await replies.flow()


def _free_handles(channel: Any) -> None:
    """Forgets the links that both ends have detached. The SDK keeps them, and Azure allows only 255."""
    for link in list(channel.links.values()):
        if link.state in _DETACHED and link.remote_handle is not None:
            del channel.links[link.name], channel._output_handles[link.handle]
            if channel._input_handles.get(link.remote_handle) is link:
                del channel._input_handles[link.remote_handle]


def without_link(receiver: ServiceBusReceiver) -> ServiceBusReceiver:
    """Makes a receiver that is only going to peek connect and sign in, and attach nothing."""
    own = cast(Any, receiver)

    async def connect(timeout: float | None = None) -> None:
        if own._running:
            return
        own._create_handler(await cast(Any, create_authentication)(own))
        own._handler._keep_alive_interval = 0
        try:
            await own._handler.open_async()
            while not await own._handler.auth_complete_async():  # noqa: ASYNC110 - each call reads a frame
                await asyncio.sleep(0)
        except BaseException:
            await own._close_handler()
            raise
        own._running = True

    own._open = connect
    return receiver
