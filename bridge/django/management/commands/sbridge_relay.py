"""`manage.py sbridge_relay`."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import connections

from bridge.django.models import DjangoRows
from bridge.errors import BridgeError
from bridge.jobs.client.relay import run_relay
from bridge.logs import configure_logs


class Command(BaseCommand):  # type: ignore[misc]
    help = "Move the jobs that were submitted inside transactions to the queue, until stopped."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--database", default="default", choices=tuple(connections))

    def handle(self, *_: Any, database: str, **__: Any) -> None:
        try:
            configure_logs()
            run_relay(DjangoRows(database))
        except BridgeError as error:
            raise CommandError(error) from None
