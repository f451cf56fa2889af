"""Keeps up the link on which a receiver peeks, renews locks and settles by lock token."""

from typing import Any, cast

from azure.servicebus._pyamqp.constants import ManagementLinkState
from azure.servicebus.aio import ServiceBusReceiver

_WORKING = (ManagementLinkState.OPENING, ManagementLinkState.OPEN)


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
    """The SDK's link wears out, and then every call on it fails."""
    client = cast(Any, receiver._handler)
    for node, operation in list(client._mgmt_links.items()) if client else ():
        link = operation._mgmt_link
        if link.state not in _WORKING:  # Azure detaches a link that has been idle
            link._pending_operations.clear()  # or closing would replace the error that gets them repeated
            await client._mgmt_links.pop(node).close()
            continue
        operation._mgmt_error = None  # or one refused call would be raised again for ever
        operation._session.outgoing_window = client._outgoing_window  # it is only ever counted down
        replies = link._response_link
        replies._received_delivery_tags.clear()  # each is kept until its settlement, and no reply is settled
        if replies.current_link_credit < replies.link_credit / 2:  # it is granted only once
            await replies.flow()
