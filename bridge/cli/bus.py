"""`sbridge bus`."""

import signal
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def bus(
    port: Annotated[int, typer.Option(min=0, max=65535, help="Port on 127.0.0.1; 0 picks one.")] = 5672,
    lock_seconds: Annotated[float, typer.Option(min=0.1, max=300, help="How long a lock lasts.")] = 60,
    max_delivery_count: Annotated[int, typer.Option(min=1, help="Deliveries before dead-lettering.")] = 10,
    delay: Annotated[float, typer.Option(min=0, max=60, help="Seconds to delay each reply.")] = 0,
    session_queue: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An entity that requires sessions. Repeatable.")
    ] = None,
    subscription: Annotated[
        list[str] | None, typer.Option(metavar="TOPIC/NAME", help="A topic's subscription. Repeatable.")
    ] = None,
) -> None:
    """Run an in-memory stand-in for Service Bus, for development."""
    from bridge.localbus import LocalBus

    local_bus = LocalBus(
        port,
        lock_seconds=lock_seconds,
        max_delivery_count=max_delivery_count,
        delay=delay,
        session_queues=session_queue or (),
        subscriptions=subscription or (),
    )
    stop_signals = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)  # first, so that the bus's thread inherits it
    with local_bus.in_thread():
        typer.echo("The local bus is for development only: its messages are lost when it stops.", err=True)
        typer.echo(f"SERVICEBUS_CONNECTION_STRING={local_bus.connection_string}")
        signal.sigwait(stop_signals)
