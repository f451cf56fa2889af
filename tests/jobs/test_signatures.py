"""Signatures as people write them: `.call(...)`, then JSON, then the function as a worker calls it."""

import json
import sys
from pathlib import Path

import pytest

from bridge import BridgeError, InvalidJob, exact_json
from bridge.jobs.declaring.loading import load_jobs
from bridge.jobs.encoding import encode

HEAD = """
import dataclasses, enum, functools, os, pathlib, threading, typing, uuid
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import *
import typing_extensions
from pydantic import BaseModel, ConfigDict, Field, SecretStr, StrictInt, computed_field
from bridge import job
T = TypeVar("T")
DAY = date(2030, 1, 2)
class Pool: ...
class Colour(enum.Enum): RED = 1
class Order(BaseModel):
    total: Decimal
    day: date
@dataclasses.dataclass
class Point:
    day: date
"""
LAZY = "from __future__ import annotations\n"

pytestmark = pytest.mark.usefixtures("own_imports")


def load(text, future=""):
    Path("work.py").write_text(future + HEAD + text)
    [definition] = load_jobs("work.py").values()
    return definition, vars(sys.modules["work"])


def run(definition, args):
    sent = encode(args)
    read = exact_json.loads_exact if definition.arguments.needs_exact_numbers else json.loads
    return definition.function(**definition.arguments.convert(read(sent)))


def assert_same_as_a_direct_call(text, arguments, future=""):
    definition, names = load(text, future)
    through_json = run(definition, eval(f"f.call({arguments})", names).args)
    assert repr(through_json) == repr(eval(f"f({arguments})", names))


@pytest.mark.parametrize("future", ["", LAZY], ids=["eager", "lazy"])
@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        ("a: int, b: date = DAY", "1"),
        ("a: date, /, b: date, *, c: date", "DAY, DAY, c=DAY"),
        ("a: int = 1, b: int = 2, /", "5"),
        ("a: int, *days: date, b: int = 0", "1, DAY, DAY, b=2"),
        ("a: int, *days: date", "a=1"),
        ("*args, **kwargs", "1, 2, args=3, kwargs=4"),
        ("a: int, **days: date", "1, first=DAY"),
        ("kind, self, json, model_config, _private, cls, delay", "1, 2, 3, 4, 5, 6, delay=7"),
        ("self: int, function: int, args: int", "self=1, function=2, args=3"),
        ("order: Order, total: Decimal", "Order(total='10.50', day=DAY), Decimal('1234567890123456789.10')"),
        ("points: list[Point], colour: Colour", "[Point(DAY)], Colour.RED"),
        ("a: dict[date, set[int]], b: tuple[int, ...]", "{DAY: {1}}, (1, 2)"),
        ("a: uuid.UUID, b: timedelta, c: pathlib.Path", "uuid.UUID(int=1), timedelta(1), pathlib.Path('a')"),
        ("a: Annotated[int, Field(gt=0), 'doc'], b: Literal['x'], c: bytes", "1, 'x', b'c'"),
        ("a: T, b: Optional['Point'], c: Mapping[str, T]", "1, Point(DAY), {'a': 1}"),
        ("a: int = Field(alias='A')", "1"),
        ("pool: Pool = Pool(), lock=threading.Lock(), locks=[threading.Lock()], now: Callable = print", ""),
        ("a: int = None, b: float = float('inf'), c=object()", ""),
    ],
)
def test_a_job_gets_what_a_direct_call_would(parameters, arguments, future):
    assert_same_as_a_direct_call(f"@job\ndef f({parameters}): return locals()", arguments, future)


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("@job\ndef f(a: Later): return a\nclass Later(Order): ...", "Later(total=1, day=DAY)"),
        (
            "class Box(BaseModel, Generic[T]):\n  item: T\n@job\ndef f(a: Box[date]): return a",
            "Box[date](item=DAY)",
        ),
        ("class Pair(NamedTuple):\n  day: date\n@job\ndef f(a: Pair): return a", "Pair(DAY)"),
        (
            "class Row(typing_extensions.TypedDict):\n  day: date\n@job\ndef f(a: Row): return a",
            "{'day': DAY}",
        ),
        (
            "class Row(TypedDict, total=False):\n  day: date\n  n: int\n"
            "@job\ndef f(**a: Unpack[Row]): return a",
            "day=DAY",
        ),
        (
            "class M(Order, strict=True): ...\n@job\ndef f(a: M): return a",
            "M(total=Decimal('1.10'), day=DAY)",
        ),
        (
            "class M(BaseModel, extra='forbid'):\n"
            "  n: int = Field(0, validation_alias='N', serialization_alias='o')\n"
            "  @computed_field\n  def twice(self) -> int: return 2\n@job\ndef f(a: M): return a",
            "M(N=1)",
        ),
        (
            "def make():\n  class Local(Order): ...\n  @job\n  def f(a: Local): return a\n  return f, Local\n"
            "f, Made = make()",
            "Made(total=1, day=DAY)",
        ),
        ("def g(a: date, b: int): return a, b\nf = job(functools.partial(g, b=2))", "DAY"),
        ("class Shop:\n  def g(self, a: date): return a\nf = job(Shop().g)", "DAY"),
        ("class Shop:\n  @classmethod\n  def g(cls, a: date): return a\nf = job(Shop.g)", "DAY"),
        ("class Shop:\n  @job\n  @staticmethod\n  def g(a: date): return a\nf = Shop.g", "DAY"),
        ("class Shop:\n  def __call__(self, a: date): return a\nf = job(Shop())", "DAY"),
        ("@functools.cache\n@job\ndef f(a: date, /): return a", "DAY"),
        ("@job\n@functools.cache\ndef f(a: date, /): return a", "DAY"),
        (
            "if TYPE_CHECKING:\n  from datetime import time as Time\n@job\ndef f(a: Time): return a",
            "datetime.min.time()",
        ),
        (
            "if typing.TYPE_CHECKING:\n  import fractions\n"
            "@job\ndef f(a: fractions.Fraction | None): return a",
            "None",
        ),
        (
            "if TYPE_CHECKING:\n  from datetime import time\n@dataclasses.dataclass\nclass At:\n  at: time\n"
            "@job\ndef f(a: At): return a",
            "At(datetime.min.time())",
        ),
    ],
)
def test_other_types_and_callables(text, arguments):
    assert_same_as_a_direct_call(text, arguments, LAZY)


@pytest.mark.parametrize("source", ["only_stubs import Thing", "threading import Thread as Thing"])
def test_a_type_that_only_a_type_checker_can_use_leaves_the_others_checked(source):
    definition, _ = load(
        f"if TYPE_CHECKING:\n  from {source}\n@job\ndef f(a: Thing, n: int): return a, n", LAZY
    )
    assert run(definition, {"a": {"any": 1}, "n": "2"}) == ({"any": 1}, 2)
    with pytest.raises(InvalidJob, match=r"^args\.n: "):
        run(definition, {"a": 1, "n": "x"})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "@job\ndef f(n: int, pool: list[Pool]): ...",
            r"argument pool: JSON cannot give its type, list\[work.Pool\]",
        ),
        ("class P(Protocol): ...\n@job\ndef f(p: P): ...", "argument p: JSON cannot give"),
        ("@job\ndef f(a: 'Ordre'): ...", "argument a: .*Ordre, which is not defined"),
        ("@job\ndef f(a: 'the order'): ...", "argument a: its type cannot be read"),
        pytest.param(
            "class Row(TypedDict): ...\n@dataclasses.dataclass\nclass Rows: first: Row\n"
            "@job\ndef f(a: Rows): ...",
            "argument a: .*import TypedDict from typing_extensions",
            marks=pytest.mark.skipif(sys.version_info >= (3, 12), reason="pydantic takes it there"),
        ),
        ("@job\nasync def f(): yield", "a generator cannot be a job"),
        ("class Shop:\n  @job\n  def f(self): ...", "method of Shop.*no `self`"),
        ("class Shop:\n  @classmethod\n  @job\n  def f(cls): ...", "method of Shop.*no `cls`"),
        ("class Shop:\n  @job\n  @classmethod\n  def f(cls): ...", "not on a class or a class method"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(text, words):
    with pytest.raises(BridgeError, match=words):
        load(text)


@pytest.mark.parametrize(
    ("parameters", "arguments", "words"),
    [
        ("a", "", "missing a required argument: 'a'"),
        ("a", "1, b=2", "unexpected keyword argument 'b'"),
        ("a, /, **more", "1, a=2", "multiple values"),
        ("a", "Pool()", r"args\.a: this Pool is not JSON"),
        ("a", "{'b': float('nan')}", r"args\.a\S*: JSON has no NaN"),
        ("a: list[SecretStr]", "[SecretStr('hunter2')]", r"args\.a\.0: .*a secret as plain text"),
    ],
)
def test_a_call_that_cannot_be_sent_is_refused(parameters, arguments, words):
    _, names = load(f"@job\ndef f({parameters}): ...")
    with pytest.raises(InvalidJob, match=words):
        eval(f"f.call({arguments})", names)


@pytest.mark.parametrize(
    ("parameters", "args", "words"),
    [
        ("pool: Pool = None", {"pool": 1}, "pool: JSON cannot give its type"),
        ("n: StrictInt", {"n": "1"}, "n: "),
        ("*n: int", {"n": ["x"]}, r"n\.0: "),
        ("**n: int", {"a": "x"}, r"\*: "),
    ],
)
def test_args_that_do_not_fit_are_refused(parameters, args, words):
    with pytest.raises(InvalidJob, match=rf"^args\.{words}"):
        run(load(f"@job\ndef f({parameters}): ...")[0], args)


SHAPES = """
class Tags(BaseModel):
    ids: set[int] = Field(alias="Ids")
class Point(BaseModel, frozen=True):
    x: int
@dataclasses.dataclass
class Box:
    inside: Any
@dataclasses.dataclass
class Bag:
    inside: set[int]
class Due(BaseModel):
    when: date | str
    note: Any = None
class Cat(BaseModel):
    name: str
class Kitten(Cat):
    weeks: int
@dataclasses.dataclass
class Parcel(Box):
    weight: int
class Crate(BaseModel, Generic[T]):
    item: T
class Price(BaseModel):
    amount: float | Decimal
class Dog(BaseModel):
    name: str
class Row(TypedDict):
    day: date
    price: NotRequired[Decimal]
    rows: NotRequired["list[Row]"]
"""


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        ("set[int]", "{%s}"),
        ("list[int]", "{%s}"),
        ("list[dict[str, frozenset[int]]]", "[{'a': frozenset([%s])}]"),
        ("dict[int, tuple[set[int]]]", "{1: ({%s},)}"),
        ("set[frozenset[int]]", "{frozenset([%s])}"),
        ("list[Tags]", "[Tags(Ids={%s})]"),
        ("Bag", "Bag({%s})"),
        ("set[Point]", "{Point(x=x) for x in [%s]}"),
    ],
)
def test_the_order_of_a_set_does_not_change_a_call(annotation, value):
    _, names = load(f"{SHAPES}@job\ndef f(a: {annotation}): ...")
    first, second = (eval(f"f.call({value % order})", names) for order in ("0, 8, 16", "16, 8, 0"))
    assert first == second


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        ("date | str", "DAY", "str in place of date"),
        ("Price", "Price(amount=Decimal('1.10'))", "float in place of Decimal"),
        ("list[uuid.UUID] | list[str]", "[uuid.uuid4()]", "str in place of UUID"),
        ("pathlib.Path | str", "pathlib.Path('a')", "str in place of PosixPath"),
        ("dict[int | str, int]", "{1: 1}", "str in place of int"),
        ("set[date | str]", "{DAY, 'a'}", "str in place of date"),
        ("tuple[Due, Due]", "(Due(when='a'), Due(when=DAY))", "str in place of date"),
        ("Cat | Dog", "Dog(name='a')", "Cat in place of Dog"),
    ],
)
def test_a_call_that_would_deliver_another_member_of_a_union_is_refused(annotation, value, words):
    _, names = load(f"{SHAPES}@job\ndef f(a: {annotation}): ...")
    with pytest.raises(InvalidJob, match=rf"args\.a\S*: the job would get {words}, because .* union"):
        eval(f"f.call({value})", names)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        ("date | str", "'2030-01-02'"),
        ("date | int | None", "DAY"),
        ("int | Decimal", "Decimal('1.10')"),
        ("list[int | Decimal]", "[2, Decimal(2)]"),
        ("list[float | Decimal]", "[0.1, 2.0, 1e30, Decimal('0.1'), Decimal('1.10'), Decimal(2)]"),
        ("list[Decimal | float | None]", "[0.1, Decimal('0.1'), None]"),
        ("Price", "Price(amount=0.1)"),
        ("Cat | Kitten", "Kitten(name='a', weeks=1)"),
        ("list[int | float | str]", "[1, 1.0, '1']"),
        ("Cat | Order", "Order(total=1, day=DAY)"),
        ("Row", "{'day': DAY}"),
        ("list[Row] | None", "[{'day': DAY, 'rows': [{'day': DAY, 'price': Decimal('1.10')}]}]"),
    ],
)
def test_other_unions_and_typed_dicts_arrive_as_they_were_given(annotation, value):
    assert_same_as_a_direct_call(f"{SHAPES}@job\ndef f(a: {annotation}): return a", value)


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        ("Cat", "Kitten(name='a', weeks=1)", "Cat in place of Kitten"),
        ("list[Box]", "[Parcel(1, 2)]", "Box in"),
    ],
)
def test_a_subclass_does_not_lose_its_own_fields(annotation, value, words):
    _, names = load(f"{SHAPES}@job\ndef f(a: {annotation}): ...")
    with pytest.raises(InvalidJob, match=rf"args\.a\S*: the job would get {words}.* base class"):
        eval(f"f.call({value})", names)


@pytest.mark.parametrize(
    ("annotation", "value", "delivered"),
    [
        ("Sequence[int]", "range(2)", "[0, 1]"),
        ("Collection[date]", "{DAY: 1}.keys()", "[DAY]"),
        ("Collection[date] | None", "{1: DAY}.values()", "[DAY]"),
        ("Mapping[str, date]", "types.MappingProxyType({'a': DAY})", "{'a': DAY}"),
        ("Crate", "Crate[int](item=1)", "Crate(item=1)"),
    ],
)
def test_what_fits_an_abstract_type_arrives_as_a_plain_one(annotation, value, delivered):
    definition, names = load(f"{SHAPES}import types\n@job\ndef f(a: {annotation}): return a")
    assert run(definition, eval(f"f.call({value})", names).args) == eval(delivered, names)


def test_a_typed_dict_is_checked():
    with pytest.raises(InvalidJob, match=r"^args\.a\.day: Field required"):
        run(load(f"{SHAPES}@job\ndef f(a: Row): ...")[0], {"a": {}})
