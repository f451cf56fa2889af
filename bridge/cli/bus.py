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
    throttle_every: Annotated[
        int, typer.Option(min=0, metavar="N", help="Refuse every Nth call as throttled; 0 refuses none.")
    ] = 0,
    operations_per_second: Annotated[
        int, typer.Option(min=0, help="Throttle beyond this, as Standard does at 1000; 0 sets no limit.")
    ] = 0,
    partitions: Annotated[int, typer.Option(min=1, max=16, help="Partitions of each entity.")] = 1,
    forward_dead_letters: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FROM=TO", help="Send an entity's dead letters to a queue or topic. Repeatable."
        ),
    ] = None,
    duplicate_detection_seconds: Annotated[
        float, typer.Option(min=0, help="Drop a message whose id was accepted this recently; 0 drops none.")
    ] = 0,
    count_releases: Annotated[
        bool, typer.Option("--count-releases", help="Raise the delivery count of a released message.")
    ] = False,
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
        throttle_every=throttle_every,
        operations_per_second=operations_per_second,
        partitions=partitions,
        forward_dead_letters=dict(map(_source_and_destination, forward_dead_letters or ())),
        duplicate_detection_seconds=duplicate_detection_seconds,
        count_releases=count_releases,
    )
    stop_signals = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)  # first, so that the bus's thread inherits it
    with local_bus.in_thread():
        typer.echo("The local bus is for development only: its messages are lost when it stops.", err=True)
        typer.echo(f"SERVICEBUS_CONNECTION_STRING={local_bus.connection_string}")
        signal.sigwait(stop_signals)


def _source_and_destination(text: str) -> tuple[str, str]:
    source, _, destination = (part.strip() for part in text.partition("="))
    if not source or not destination:
        raise typer.BadParameter(f"{text!r} is not FROM=TO", param_hint="--forward-dead-letters")
    return source, destination
