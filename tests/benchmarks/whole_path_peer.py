"""What a team would otherwise build: receive 100 messages, call `delay` for each, and complete them.

It has no dedupe, and syncs no disk. Celery's worker loads this module too.
"""

import asyncio
import json
import os

from celery import Celery

app = Celery("peer", broker=os.environ["PEER_BROKER"])
app.conf.update(task_acks_late=True, worker_prefetch_multiplier=64)


@app.task(name="plain")
def plain(n, padding):
    with open(os.environ["DONE_FILE"], "a") as file:  # noqa: PTH123
        file.write(f"{n:09}\n")


async def forward():
    from azure.servicebus.aio import ServiceBusClient

    client = ServiceBusClient.from_connection_string(os.environ["SERVICEBUS_CONNECTION_STRING"])
    async with client, client.get_queue_receiver(os.environ["SERVICEBUS_REQUEST_QUEUE"]) as receiver:
        while True:
            messages = await receiver.receive_messages(100, max_wait_time=5)
            for message in messages:
                plain.delay(**json.loads(b"".join(message.body)))
            await asyncio.gather(*map(receiver.complete_message, messages))


if __name__ == "__main__":
    asyncio.run(forward())
