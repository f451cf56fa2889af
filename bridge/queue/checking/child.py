"""A process that checks arguments. It reads a line for each call, and answers with a line."""

import json
import os
import sys

from bridge import exact_json
from bridge.errors import BridgeError
from bridge.jobs.arguments.conversion import InvalidJob
from bridge.jobs.declaring.definition import JobDefinition, Keys
from bridge.jobs.declaring.loading import load_jobs
from bridge.processes.parent_link import ParentLink

_NICENESS = 10  # checks that never end must leave the cores to the service


def keys_or_refusal(definition: JobDefinition, args: bytes) -> Keys | str:
    try:
        return definition.keys(exact_json.loads_exact(args))
    except InvalidJob as refusal:
        return str(refusal)


def main() -> None:
    """Its first line is null once it is ready, or says why it cannot start."""
    parent = ParentLink()
    try:
        definitions = load_jobs(sys.argv[1])
    except BridgeError as error:
        return _answer(parent, str(error))
    parent.fork_if_safe()
    os.nice(_NICENESS)
    _answer(parent, None)
    for line in parent.socket.makefile("rb"):
        kind, _, args = line.partition(b"\t")
        _answer(parent, keys_or_refusal(definitions[json.loads(kind)], args))
    return None


def _answer(parent: ParentLink, answer: object) -> None:
    parent.socket.sendall(json.dumps(answer).encode() + b"\n")


if __name__ == "__main__":
    main()
