import pytest

from bridge import exact_json
from bridge.drain.domain import body
from bridge.queue.domain import payloads

NUMBERS = "[1.10,1.0,-0.0,1E3,1e+16,0.1000000000000000000001,123456789012345678901234567890]"


@pytest.mark.parametrize(
    "read", [exact_json.loads_verbatim, lambda text: exact_json.loads_exact(text.encode())]
)
def test_numbers_are_written_as_they_were_read(read):
    assert exact_json.dumps(read(NUMBERS)).decode() == NUMBERS


@pytest.mark.parametrize(
    ("number", "in_a_receipt", "exact_digest", "in_the_ledger"),
    [
        ("10000000000000000.0", "1e+16", "a0f92cfd05a74c21", "f396b5da75ea357bdf647e3ced11d162"),
        ("1e+16", "1e+16", "a0f92cfd05a74c21", "f396b5da75ea357bdf647e3ced11d162"),
        ("1e-05", "0.00001", "512f0a5abf205cbd", "6ae5c89e10c5d899e8623d010ecc1403"),
    ],
)
def test_stored_fingerprints_never_change(number, in_a_receipt, exact_digest, in_the_ledger):
    text = f'{{"a":{number}}}'
    args = payloads.parse(text.encode())
    assert payloads.canonical(args).decode() == f'{{"a":{in_a_receipt}}}'
    assert payloads.exact_digest(args) == exact_digest
    assert body.fingerprint(body.parse(text).value) == in_the_ledger


@pytest.mark.parametrize("data", [b"{", b'"\xff"', b"[" * 100_000], ids=len)
def test_whatever_is_not_json_is_a_value_error(data):
    with pytest.raises(ValueError):
        exact_json.loads(data)
