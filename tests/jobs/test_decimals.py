"""A Decimal argument has the digits that were sent, and no other number changes."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field

from bridge import InvalidJob, exact_json
from bridge.jobs.arguments.conversion import Arguments


@dataclass
class Line:
    price: Decimal
    weight: float


class Order(BaseModel):
    lines: list[Line] = []
    parent: "Order | None" = None


def arguments(annotation):
    def pay(value: annotation, fee: Decimal = Decimal(0)): ...

    return Arguments(pay)


def convert(annotation, text):
    return arguments(annotation).convert(exact_json.loads_exact(b'{"value": %s}' % text.encode()))["value"]


@pytest.mark.parametrize("number", ["10.50", "10.00", "0.1", "12345678901234567.89", "1E+30", "1" * 30])
@pytest.mark.parametrize(
    ("annotation", "text", "find"),
    [
        (Decimal, "%s", lambda value: value),
        (Decimal | None, "%s", lambda value: value),
        (str | Decimal, "%s", lambda value: value),
        (dict[str, tuple[float, Decimal]], '{"a": [1.10, %s]}', lambda value: value["a"][1]),
        (Iterable[Decimal], "[%s]", next),
        (Order, '{"parent": {"lines": [{"price": %s, "weight": 1.10}]}}', lambda o: o.parent.lines[0].price),
    ],
)
def test_a_decimal_keeps_its_digits(annotation, text, find, number):
    assert repr(find(convert(annotation, text % number))) == f"Decimal('{number}')"


@pytest.mark.parametrize("annotation", [int | Decimal, float | Decimal, Decimal | float])
@pytest.mark.parametrize("number", ["10.50", "12345678901234567.89"])
def test_a_union_of_numbers_prefers_the_decimal_to_rounding(annotation, number):
    assert repr(convert(annotation, number)) == f"Decimal('{number}')"


def test_other_numbers_stay_plain():
    line, anything = convert(tuple[Line, Any], f'[{{"price": 1.10, "weight": 1.10}}, [1.10, {"1" * 30}]]')
    assert [(type(each), each) for each in (line.weight, *anything)] == [
        (float, 1.1),
        (float, 1.1),
        (int, int("1" * 30)),
    ]


def test_constraints_judge_the_exact_value():
    with pytest.raises(InvalidJob, match=r"args\.value"):
        convert(Annotated[Decimal, Field(le=1)], "1.00000000000000000001")


def test_only_a_signature_with_a_decimal_needs_exact_numbers():
    def plain(weight: float, type: str = "decimal", rest=None): ...

    def nested(orders: list[Order]): ...

    assert Arguments(nested).needs_exact_numbers and not Arguments(plain).needs_exact_numbers
