import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bridge.cli.main import app
from bridge.errors import BridgeError

LINES = '{"n": 1.10}\r\n\r\n{"n": "é"}\r\n'


@pytest.fixture
def send(bus):
    def invoke(*arguments, stdin=None):
        settings = {"SERVICEBUS_CONNECTION_STRING": bus.connection_string}
        return CliRunner().invoke(app, ["send", *arguments], stdin, settings, catch_exceptions=False).stdout

    return invoke


def test_an_argument_is_sent_as_it_is(send, bus):
    printed = json.loads(send('{\n "n": 1.10\n}', "--correlation-id", "c", "--json"))
    [sent] = bus.active()
    assert (str(sent), sent.correlation_id, printed["message_ids"]) == (
        '{\n "n": 1.10\n}',
        "c",
        [sent.message_id],
    )


def test_json_lines_come_from_a_file_or_stdin(send, bus):
    Path("jobs.jsonl").write_bytes(LINES.encode("utf-16"))
    assert send("jobs.jsonl") == send(stdin=LINES.encode("utf-8-sig")) == "Sent 2 messages to requests.\n"
    assert list(map(str, bus.active())) == ['{"n": 1.10}', '{"n": "é"}'] * 2


def test_more_than_fits_a_batch_keeps_its_order(send, bus):
    sizes = [10] * 1500 + [2_000_000, 10]
    send(stdin="\n".join(json.dumps({"n": n, "pad": "x" * size}) for n, size in enumerate(sizes)))
    assert [json.loads(str(sent))["n"] for sent in bus.active()] == list(range(len(sizes)))


@pytest.mark.parametrize(
    ("arguments", "stdin", "words"),
    [
        ((), '{"n": 1}\n{"n": }', "line 2, column 7"),
        (('{"n": NaN}',), None, "NaN is not a JSON value"),
        (("nowhere.json",), None, "neither a JSON object nor a file"),
        ((), "\n", "nothing to send"),
        ((), b'{"n": "\xe9"}', "UTF-8"),
        (("--correlation-id", "c"), LINES, "for one message"),
    ],
)
def test_bad_input_sends_nothing(send, bus, arguments, stdin, words):
    with pytest.raises(BridgeError, match=words):
        send(*arguments, stdin=stdin)
    assert bus.active() == []
