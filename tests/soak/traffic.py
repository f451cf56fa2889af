"""The messages of a run, and what should become of each."""

import json
import math
from typing import NamedTuple

from tests.soak.jobs import ENDLESS_NAME

_KINDS = {
    "plain": 25,
    "validated": 10,
    "exclusive": 15,
    "threaded": 10,
    "shared": 20,
    "gathered": 12,
    "paced": 6,
}
_KINDS |= {"doomed": 2, "crashing": 0.3, "overrunning": 0.3}
_EASY_KINDS = {kind: _KINDS[kind] for kind in _KINDS if kind not in ("paced", "crashing", "overrunning")}
_KEYS = {"shared": 3}
_USUAL_KEYS = 12
_DUPLICATES, _BAD = 0.2, 0.03
_SPLIT, _WAITING = 0.03, 0.04
_IN_SESSIONS, _SESSIONS = 0.1, 8
_SUBJECTS = {"OrderPlaced": 60, "OrderPaid": 30, "OrderViewed": 7, "OrderLost": 3}  # see routes.toml
_STRETCH, _EASY_KEYS, _EASY_SESSIONS = 1000, 300, 32
_STEADY, _SPOILED = 120, 0.3
CONFLICT = "CorrelationConflict"
REQUESTS, ORDERS = STEADY_ENTITIES = "requests", "orders"
BASKETS, PAYMENTS = "baskets", "payments"
ENTITIES = (*STEADY_ENTITIES, BASKETS, PAYMENTS)
USUAL_TENANT, SMALL_TENANT, RUNAWAY_TENANT = "usual", "small", "runaway"


class Sent(NamedTuple):
    message_id: str
    correlation: str
    body: str
    request: str | None = None  # names the body in its job's arguments; None if it can make no job
    reason: str | None = None  # why it is dead-lettered; of two rivals, only the one that comes second is
    tenant: str = USUAL_TENANT
    session: str | None = None
    subject: str | None = None
    items: tuple[int, ...] = ()  # if it is split, the key of each of its jobs
    pays: str | None = None  # the request that it is a signal for

    @property
    def entity(self):
        if self.pays:
            return PAYMENTS
        return ORDERS if self.session else BASKETS if self.items else REQUESTS


def plan(count, random, hard=math.inf):
    """Limits and restarts allow only so many hard jobs a second, whatever the machine.

    So about `hard` messages come in hard stretches, evenly spread, in which every limit binds. The easy
    messages between them have more keys and sessions, and no job that crashes, overruns or is paced.
    """
    sent, good, period = [], [], _STRETCH * max(1, count / hard)
    payments = []  # each with its place
    while len(sent) < count:
        name, roll, easy = f"m{len(sent)}", random.random(), len(sent) % period >= _STRETCH
        if roll < _DUPLICATES and good:
            # Half follow their original closely, so that the two are in flight together.
            sent.append(_respelled(random.choice(random.choice([good[-3:], good])), name))
        elif roll < _DUPLICATES + _IN_SESSIONS:
            [subject] = random.choices(list(_SUBJECTS), list(_SUBJECTS.values()))
            session = random.randrange(_EASY_SESSIONS if easy else _SESSIONS)
            sent.append(
                _order(name, subject, USUAL_TENANT if session else SMALL_TENANT, session, random, easy)
            )
            if sent[-1].request:
                good.append(sent[-1])
        elif roll < _DUPLICATES + _IN_SESSIONS + _SPLIT:
            good.append(_basket(name, random))
            sent.append(good[-1])
        elif roll < _DUPLICATES + _IN_SESSIONS + _SPLIT + _WAITING:
            sent.append(_waiting_order(name, key := random.randrange(4)))
            # A payment may come twice, and before its order or long after it.
            for _ in range(random.randint(1, 2) if key else 0):
                payments.append((len(sent) + random.randrange(-20, 400), _payment(name)))
        elif roll < 1 - _BAD:
            tenant = SMALL_TENANT if random.random() < 0.1 else USUAL_TENANT
            good.append(_good(name, f"c{len(sent)}", random, easy=easy)._replace(tenant=tenant))
            sent.append(good[-1])
        else:
            sent += _bad(name, f"c{len(sent)}", random, easy)
    return [message for _, message in sorted([*enumerate(sent), *payments], key=lambda each: each[0])]


def steady(prefix, spoiled_tenant, random):
    """Messages for both routes, whose jobs no policy delays. A spoiled tenant sends some of them."""
    sent = []
    for number in range(_STEADY):
        name = f"{prefix}{number}"
        tenant = spoiled_tenant if spoiled_tenant and random.random() < _SPOILED else USUAL_TENANT
        if tenant == RUNAWAY_TENANT:
            sent += [_runaway(name, random)] * (number % 4 == 0)
        elif number % 3:
            kind = "plain" if number % 2 else "validated"
            sent.append(_good(name, f"c-{name}", random, kind)._replace(tenant=tenant))
        else:
            sent.append(_order(name, "OrderPlaced", tenant, random.randrange(_SESSIONS // 2), random))
    return sent


def _runaway(name, random):
    args = _args(name, "validated", random, easy=False) | {"name": ENDLESS_NAME}
    body = json.dumps({"kind": "validated", "args": args})
    return Sent(name, f"c-{name}", body, reason="Rejected422", tenant=RUNAWAY_TENANT)


def _args(name, kind, random, easy):
    seconds = 1 if random.random() < 0.01 else round(random.uniform(0, 0.04), 3)
    keys = _EASY_KEYS if easy and kind != "gathered" else _KEYS.get(kind, _USUAL_KEYS)
    return {"request": name, "key": random.randrange(keys), "seconds": seconds}


def _good(name, correlation, random, kind=None, easy=False):
    kinds = _EASY_KINDS if easy else _KINDS
    kind = kind or random.choices(list(kinds), list(kinds.values()))[0]
    return Sent(name, correlation, json.dumps({"kind": kind, "args": _args(name, kind, random, easy)}), name)


def _order(name, subject, tenant, session, random, easy=False):
    """A session has one tenant, because a message that fails rightly holds up those behind it."""
    request = name if subject in ("OrderPlaced", "OrderPaid") else None
    reason = "NoMatchingRule" if subject == "OrderLost" else None
    body = json.dumps(_args(name, "shared", random, easy))
    return Sent(name, f"c-{name}", body, request, reason, tenant, f"{tenant}-{session}", subject)


def _basket(name, random):
    """Some of its items are equal."""
    items = tuple(random.choices(range(4), k=random.randint(1, 5)))
    tenant = SMALL_TENANT if random.random() < 0.1 else USUAL_TENANT
    return Sent(
        name, f"c-{name}", json.dumps({"request": name, "items": items}), name, tenant=tenant, items=items
    )


def _waiting_order(name, key):
    return Sent(
        name, f"c-{name}", json.dumps({"kind": "ordering", "args": {"request": name, "key": key}}), name
    )


def _payment(order):
    return Sent(f"pay-{order}", f"c-pay-{order}", json.dumps({"order": order}), pays=order)


def _respelled(original, name):
    """A route with rules knows a repeat by its message id."""
    return original._replace(
        message_id=name if original.entity == REQUESTS else original.message_id,
        body=json.dumps(json.loads(original.body), sort_keys=True, indent=1),
    )


def _bad(name, correlation, random, easy):
    rivals = [_good(name + side, correlation, random, easy=easy)._replace(reason=CONFLICT) for side in "ab"]
    return random.choice(
        [
            [Sent(name, correlation, '{"kind": "plain", "ar', reason="MalformedMessage")],
            [Sent(name, correlation, "[1, 2]", reason="MalformedMessage")],
            [Sent(name, correlation, '{"kind": "unheard_of"}', reason="Rejected422")],
            [Sent(name, correlation, '{"kind": "plain", "args": {"key": "x"}}', reason="Rejected422")],
            rivals,
        ]
    )
