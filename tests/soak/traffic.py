"""The messages of a run, and what should become of each."""

import json
from typing import NamedTuple

_KINDS = {"plain": 35, "exclusive": 15, "threaded": 10, "shared": 20, "gathered": 12, "paced": 6}
_KINDS |= {"doomed": 2, "crashing": 0.3, "overrunning": 0.3}
_KEYS = {"shared": 3}
_USUAL_KEYS = 12
_DUPLICATES, _BAD = 0.2, 0.03
CONFLICT = "CorrelationConflict"


class Sent(NamedTuple):
    message_id: str
    correlation: str
    body: str
    request: str | None = None  # names the body in its job's arguments; None if it can make no job
    reason: str | None = None  # why it is dead-lettered; of two rivals, only the one that comes second is


def plan(count, random):
    sent, good = [], []
    while len(sent) < count:
        name, roll = f"m{len(sent)}", random.random()
        if roll < _DUPLICATES and good:
            # Half follow their original closely, so that the two are in flight together.
            sent.append(_respelled(random.choice(random.choice([good[-3:], good])), name))
        elif roll < 1 - _BAD:
            good.append(_good(name, f"c{len(sent)}", random))
            sent.append(good[-1])
        else:
            sent += _bad(name, f"c{len(sent)}", random)
    return sent


def _good(name, correlation, random):
    [kind] = random.choices(list(_KINDS), list(_KINDS.values()))
    seconds = 1 if random.random() < 0.01 else round(random.uniform(0, 0.04), 3)
    args = {"request": name, "key": random.randrange(_KEYS.get(kind, _USUAL_KEYS)), "seconds": seconds}
    return Sent(name, correlation, json.dumps({"kind": kind, "args": args}), name)


def _respelled(original, name):
    return original._replace(
        message_id=name, body=json.dumps(json.loads(original.body), sort_keys=True, indent=1)
    )


def _bad(name, correlation, random):
    rivals = [_good(name + side, correlation, random)._replace(reason=CONFLICT) for side in "ab"]
    return random.choice(
        [
            [Sent(name, correlation, '{"kind": "plain", "ar', reason="MalformedMessage")],
            [Sent(name, correlation, "[1, 2]", reason="MalformedMessage")],
            [Sent(name, correlation, '{"kind": "unheard_of"}', reason="Rejected422")],
            [Sent(name, correlation, '{"kind": "plain", "args": {"key": "x"}}', reason="Rejected422")],
            rivals,
        ]
    )
