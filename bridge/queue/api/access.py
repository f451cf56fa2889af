"""Which role each of the queue's calls needs, and in whose name an operator's call is made."""

import re
from urllib.parse import unquote

from fastapi import Request

from bridge.audit import ON_BEHALF_OF, Operator
from bridge.serving.callers import Role

NEEDS = (
    (re.compile(r"POST /v1/(jobs|jobs/bulk|jobs/statuses|signals|batches|batches/[^/]+/close)"), Role.SUBMIT),
    (re.compile(r"POST /v1/work"), Role.WORKER),
    (re.compile(r"GET /v1/(jobs/[^/]+/attempts|batches/[^/]+/results)"), Role.WORKER),
    (re.compile(r"GET /v1/((jobs|batches)/[^/]+|jobs/[^/]+/(steps|story))"), Role.SUBMIT),
    (re.compile(r"GET /metrics"), Role.METRICS),
    (re.compile(r"GET /(v1/ready|healthz)"), Role.ANYONE),
)


def operator_of(request: Request) -> Operator:
    """An admin, such as the page, may pass on its user's name. Its own is then recorded too."""
    caller, user = request.scope["caller"], unquote(request.headers.get(ON_BEHALF_OF, ""))
    return Operator(user, caller.name if caller.identity else None) if user else Operator(caller.name)
