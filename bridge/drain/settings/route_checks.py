"""Mistakes that only a route in a file can make. Each check raises ValueError, and never quotes a value."""

from collections.abc import Mapping
from typing import Any

import httpx

from bridge.drain.settings.route import BridgeSettings
from bridge.drain.settings.route_keys import is_route_key, setting_of
from bridge.drain.settings.routes_file import Table
from bridge.jobs.wire import JobRequest

# If one of these were empty, a default would silently take its place.
_NEVER_EMPTY = ("queue", "request_queue", "topic", "connection_string", "namespace_fqdn", "target_url")
_SWITCHES = {field.alias for field in BridgeSettings.model_fields.values() if field.annotation is bool}
_MOVE_IT = "move it above the route's first rule, because TOML gives a rule every key below it"


def check_keys(table: Table) -> None:
    if "queue" in table and "request_queue" in table:
        raise ValueError("set queue or request_queue, not both")
    for key, value in table.items():
        if table.get("target_celery_app") and setting_of(key) in BridgeSettings.ONLY_FOR_HTTP:
            raise ValueError(f"{key} is for an HTTP target; set it or target_celery_app, not both")
        if key in _NEVER_EMPTY and not str(value).strip():
            raise ValueError(f"{key} is empty")
        if isinstance(value, bool) and setting_of(key) not in _SWITCHES:
            raise ValueError(f"{key} cannot be true or false; give it a value, or leave it out")
    for number, rule in enumerate(table.get("rules", ()), 1):
        for key in rule if isinstance(rule, dict) else ():
            if is_route_key(key) and not _is_for_the_job(key, rule):
                raise ValueError(f"rule {number}: {key} is a key of the route; {_MOVE_IT}")


def _is_for_the_job(key: str, rule: Table) -> bool:
    """Routes and job requests both have `queue` and `concurrency`, but neither is a number in a job."""
    return key in JobRequest.model_fields and not rule.get("ignore") and not isinstance(rule[key], int)


def check_has_entity(route: BridgeSettings, table: Table) -> None:
    """The built-in default is for the environment's route. In a file it would hide a mistake."""
    if route.request_queue or route.topic or route.entity_path:
        return
    advice = "set queue, or topic and subscription"
    if any("queue" in rule for rule in table.get("rules", ())):
        advice = f"a queue below a rule is the job's queue. If it is the one to drain, {_MOVE_IT}"
    elif list(table) == ["rules"]:
        advice = f"it has only rules, so check the route's name in [[routes.NAME.rules]], or {advice}"
    raise ValueError(f"it names no entity to drain; {advice}")


def check_bulk_origin(route: BridgeSettings, table: Table, defaults: Mapping[str, Any]) -> None:
    """A secret goes only to the address that it was set beside."""
    if not (route.bulk_url and "target_bulk_url" in table):
        return
    secrets = [name for name in route.NOT_INHERITED if defaults.get(name)]
    if secrets and _origin(route.bulk_url) != _origin(route.target_url):
        raise ValueError(
            f"target_bulk_url has another scheme, host or port than the target, and would be sent the "
            f"environment's {secrets[0]}; give the route its own target_url, and its own credential"
        )


def _origin(text: str) -> tuple[str, str, int | None]:
    url = httpx.URL(text)
    return url.scheme, url.host, url.port
