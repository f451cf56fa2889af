"""Whatever `.call(...)` accepts reaches the job equal, and ordinary values are accepted."""

import dataclasses
import enum
import json
import threading
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    HttpUrl,
    PlainSerializer,
    PrivateAttr,
    RootModel,
    SecretStr,
    computed_field,
    field_serializer,
    model_validator,
)
from pydantic.alias_generators import to_camel

from bridge import InvalidJob, call, exact_json
from bridge.jobs.declaring.definition import JobDefinition
from bridge.jobs.declaring.job_decorator import JobDeclaration
from bridge.jobs.encoding import encode

DAY = date(2030, 1, 2)
BERLIN = ZoneInfo("Europe/Berlin")
Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
InUtc = Annotated[datetime, AfterValidator(lambda at: at.astimezone(UTC))]


class Colour(enum.Enum):
    RED = 1


class Size(enum.StrEnum):
    SMALL = "small"


class Patch(BaseModel):
    name: str | None = None
    email: str = None
    tags: list[str] = []
    site: HttpUrl = "https://shop.example"
    sizes: Sequence[int] = ()


class Stamped(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    notes: list[str] = Field(default_factory=list)
    patch: Patch = Field(default_factory=Patch)


class Token(BaseModel, frozen=True):
    id: UUID = Field(default_factory=uuid4)
    uses: int = 0


class Cat(BaseModel):
    pet: Literal["cat"] = "cat"
    name: str = None


class Dog(BaseModel):
    pet: Literal["dog"] = "dog"


class Kitten(Cat):
    weeks: int = 1


class Tabby(BaseModel):
    name: str = None
    stripes: int | None = None


class Stray(BaseModel):
    name: str = None


class Camel(BaseModel, alias_generator=to_camel, extra="allow"):
    first_name: str
    last_name: str = ""

    @computed_field
    def initial(self) -> str:
        return self.first_name[:1]

    @cached_property
    def shouted(self):
        return self.first_name.upper()


class Swapped(BaseModel):
    a: int = Field(alias="b")
    b: int = Field(alias="a")


class Price(BaseModel):
    cents: Cents


class Doubling(BaseModel):
    n: int

    @model_validator(mode="after")
    def double(self):
        self.n *= 2
        return self


class Hidden(BaseModel):
    parent: Any = Field(None, exclude=True)
    _note: str = ""
    _lock: Any = PrivateAttr(default_factory=threading.Lock)


class Login(BaseModel):
    password: SecretStr


class Rounded(BaseModel):
    weight: float

    @field_serializer("weight")
    def rounded(self, weight):
        return round(weight, 1)


class Loose(BaseModel):
    value: Any = None


class Pair(NamedTuple):
    day: date
    patch: Patch


@dataclasses.dataclass
class Line:
    price: Decimal
    note: str = None
    size: str = Size.SMALL


@dataclasses.dataclass
class Basket:
    count: int
    twice: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.twice = 2 * self.count


@dataclasses.dataclass
class Salted:
    salt: dataclasses.InitVar[int] = 0

    def __post_init__(self, salt):
        self.secret, self.lock = salt, threading.Lock()

    @cached_property
    def shown(self):
        return str(self.secret)


def changed(value, **attributes):
    for name, each in attributes.items():
        setattr(value, name, each)
    return value


def with_tag(patch):
    patch.tags.append("new")
    return patch


def used(camel):
    assert camel.shouted
    return camel


def its_own_parent():
    return changed(hidden := Hidden(), parent=hidden)


class Trip:
    """`.call`, the queue's check, and the worker's conversion."""

    def __init__(self, annotation):
        def function(value: annotation): ...

        self.call = JobDeclaration(function, {"kind": "k"}, [], []).call
        self.definition = JobDefinition(function, kind="k")

    def __call__(self, value):
        sent = encode(self.call(value).args)
        self.definition.apply(call("k", exact_json.loads_exact(sent)))
        read = exact_json.loads_exact if self.definition.arguments.needs_exact_numbers else json.loads
        return self.definition.arguments.convert(read(sent))["value"]


def set_fields(value):
    """Of every model in a value, since `==` does not compare them."""
    if isinstance(value, BaseModel):
        fields = {name: set_fields(getattr(value, name)) for name in type(value).model_fields}
        return value.model_fields_set, fields
    if isinstance(value, dict):
        return {name: set_fields(each) for name, each in value.items()}
    if isinstance(value, set | frozenset):
        return {each: set_fields(each) for each in value}
    return list(map(set_fields, value)) if isinstance(value, list | tuple | deque) else None


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Patch, Patch(name="N")),
        (Patch, Patch(name=None, tags=[])),
        (Patch, with_tag(Patch())),
        (dict[int, list[Patch | None]], {1: [Patch(), None, Patch(email="e")]}),
        (Pair, Pair(DAY, Patch(name="N"))),
        (RootModel[list[Stamped]], RootModel[list[Stamped]]([Stamped()])),
        (Stamped, Stamped()),
        (dict[date, Stamped], {DAY: Stamped(patch=Patch(name="N"))}),
        (frozenset[Token], frozenset({Token(), Token(id=uuid4()), Token(uses=0)})),
        (list[Annotated[Cat | Dog, Field(discriminator="pet")]], [Dog(), Cat(), Cat(pet="cat")]),
        (Cat | Dog, Dog()),
        (Stray | Tabby, Tabby(name="T")),
        (Camel, used(Camel(firstName="Ada", nickname="A"))),
        (Line, Line(Decimal("1.10"))),
        (Basket, Basket(2)),
        (Loose, Loose(value={"a": [1, 1.5, None, Size.SMALL]})),
        (Any, defaultdict(list, a=[OrderedDict(b=1)])),
        (float | str, 1),
        (str, Size.SMALL),
        (dict[str, str | int], {"size": Size.SMALL}),
        (Salted, changed(Salted(), shown="cached")),
        (InUtc, datetime(2030, 7, 1, tzinfo=BERLIN)),
        (Rounded, Rounded(weight=1.5)),
        (Price, Price(cents=0)),
        (datetime, datetime(2030, 7, 1, tzinfo=BERLIN)),
        (tuple[time, timedelta, bytes, Colour], (time(1, tzinfo=UTC), timedelta(-1, 1, 1), b"a", Colour.RED)),
        (tuple[Path, IPv4Address, deque[date]], (Path("a"), IPv4Address("10.0.0.1"), deque([DAY]))),
        (dict[Colour, int] | dict[date, int], {DAY: 1}),
    ],
)
def test_an_ordinary_value_arrives_equal_with_its_unset_fields(annotation, value):
    arrived = Trip(annotation)(value)
    assert (arrived, set_fields(arrived)) == (value, set_fields(value))


@pytest.mark.parametrize(
    ("annotation", "value", "arrives"),
    [
        (Cents, 5, 500),
        (Price, {"cents": 5}, Price(cents=5)),
        (date, "2030-01-02", DAY),
        (date | int, "2030-01-02", DAY),
        (Cat | Dog, {"pet": "dog"}, Dog()),
        (Sequence[date], (DAY,), [DAY]),
        (Sequence[Loose] | None, (Loose(),), [Loose()]),
        (list[int | str], (1, "a"), [1, "a"]),
        (Line, {"price": "1.10", "size": Size.SMALL}, Line(Decimal("1.10"))),
        (Pair, (DAY, Patch()), Pair(DAY, Patch())),
        (list[date], iter([DAY]), [DAY]),
        (Line, {"price": Decimal(1)}, Line(Decimal(1))),
    ],
)
def test_plain_data_is_converted_once_by_its_annotation(annotation, value, arrives):
    assert Trip(annotation)(value) == arrives


def test_what_equality_cannot_judge_is_accepted():
    repeated = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=BERLIN)
    assert Trip(datetime)(repeated).timestamp() == repeated.timestamp()
    assert list(Trip(Iterable[date])([DAY])) == [DAY]
    assert Trip(Hidden)(Hidden()).parent is None


def test_only_unset_fields_that_must_be_written_are_listed():
    assert Trip(Patch).call(Patch(name="N")).args == {"value": {"name": "N"}}
    token = Token()
    args = Trip(list[Token]).call([token]).args
    assert args == {"value": [{"id": str(token.id)}], "__unset__": {"args.value.0": ["id"]}}
    with pytest.raises(InvalidJob, match=r"^args"):
        Trip(list[Token]).definition.arguments.convert(args | {"__unset__": 7})


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        (Price, Price(cents=5), r"\.cents: .*a validator"),
        (dict[str, list[Price]], {"ada@example.com": [Price(cents=5)]}, r"\.\*\.0\.cents: .*a validator"),
        (Price | None, {"cents": (5,)}, r"\.cents: Input should be"),
        (Doubling, Doubling(n=1), r"\.n: .*a validator"),
        (Rounded, Rounded(weight=1.25), r"\.weight: .*a serializer"),
        (Annotated[int, PlainSerializer(lambda n: n + 1)], 1, ": .*a serializer"),
        (Swapped, Swapped(a=1, b=2), r"\.a: .*another value"),
        (Hidden, Hidden(parent=1), r"\.parent: .*excluded"),
        (Hidden, its_own_parent(), r"\.parent: .*excluded"),
        (Hidden, changed(Hidden(), _note="x"), ": .*private attributes"),
        (Salted, Salted(7), ": .*private attributes"),
        (Basket, changed(Basket(2), owner="ada"), ": .*private attributes"),
        (list[Any], [(1, 2)], r"\.0: .*list in place of tuple"),
        (Login, Login(password="hunter2"), r"\.password: .*a secret"),
        (str, SecretStr("hunter2"), ": .*a secret"),
        (Cat, Kitten(), ": .*base class"),
        (Basket, changed(Basket(2), twice=5), r"\.twice: .*another value"),
        (Camel, Camel(firstName="Ada", born=DAY), r"\.\*: .*str in place of date"),
        (Any, (1, 2), ": .*list in place of tuple"),
        (Any, DAY, ": .*str in place of date"),
        (Any, Patch(), ": .*dict in place of Patch"),
        (Loose, Loose(value={1}), r"\.value: .*list in place of set"),
        (Loose, Loose(value={1: "a"}), r"\.value\.\[key\]: .*str in place of int"),
        (Loose, Loose(value=b"a"), r"\.value: .*str in place of bytes"),
        (Loose, Loose(value=Colour.RED), r"\.value: .*int in place of Colour"),
        (Loose, Loose(value=float("nan")), r"\S*: JSON has no NaN"),
        (Patch, Patch(sizes=(1,)), r"\.sizes: .*list in place of tuple"),
        (Size | str, Size.SMALL, ": .*str in place of Size.*union"),
        (Annotated[int | str, Field(union_mode="left_to_right")], "1", ": .*int in place of str"),
        (float | None, float("inf"), ": JSON has no NaN"),
        (bytes, b"\xff", ": this bytes is not JSON"),
    ],
)
def test_a_value_that_would_change_is_refused_with_its_place_and_cause(annotation, value, words):
    before = repr(set_fields(value)) if annotation is not Hidden else None
    with pytest.raises(InvalidJob, match=rf"^args\.value{words}") as refusal:
        Trip(annotation).call(value)
    assert "hunter2" not in str(refusal.value) and "ada@" not in str(refusal.value)
    assert before is None or before == repr(set_fields(value))


def optional(model, **fields):
    return st.fixed_dictionaries({}, optional=fields).map(lambda given: model(**given))


TEXT = st.text(max_size=3) | st.sampled_from(["2030-01-02", "1", "small"])
ZONES = st.sampled_from([None, UTC, ZoneInfo("Asia/Tokyo")])
LEAVES = {
    int: st.integers(),
    float: st.floats(),
    str: TEXT,
    bytes: st.binary(max_size=2),
    Decimal: st.decimals(allow_nan=False),
    date: st.dates(),
    datetime: st.datetimes(timezones=ZONES),
    timedelta: st.timedeltas(),
    UUID: st.uuids(),
    Colour: st.sampled_from(Colour),
    Token: optional(Token, id=st.uuids(), uses=st.integers(0, 1)),
}
OBJECTS = {
    Patch: optional(Patch, name=st.none() | TEXT, tags=st.lists(TEXT, max_size=1)),
    Stamped: optional(Stamped, id=st.uuids(), patch=optional(Patch, email=TEXT)),
    Cat: optional(Cat, name=TEXT) | optional(Kitten),
    Dog: optional(Dog, pet=st.just("dog")),
    Price: st.builds(Price, cents=st.integers(0, 1)),
    Rounded: st.builds(Rounded, weight=st.sampled_from([1.5, 1.25])),
    Loose: optional(Loose, value=st.one_of(*LEAVES.values())),
    Line: st.builds(Line, st.decimals(allow_nan=False)),
}


def nested(inner):
    """From pairs of an annotation and a strategy for its values, larger such pairs."""
    keys = st.sampled_from(list(LEAVES.items()))
    return st.one_of(
        inner.map(lambda a: (list[a[0]], st.lists(a[1], max_size=2))),
        inner.map(lambda a: (Any, a[1])),
        inner.map(lambda a: (a[0] | None, a[1] | st.none())),
        keys.map(lambda a: (frozenset[a[0]], st.frozensets(a[1], max_size=3))),
        st.builds(lambda a, b: (a[0] | b[0], a[1] | b[1]), inner, inner),
        st.builds(lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1])), inner, inner),
        st.builds(lambda a, b: (dict[a[0], b[0]], st.dictionaries(a[1], b[1], max_size=2)), keys, inner),
    )


TYPED = st.recursive(st.sampled_from(list((LEAVES | OBJECTS).items())), nested, max_leaves=4)


def test_whatever_is_accepted_arrives_equal():
    accepted = []

    @settings(
        max_examples=300,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(TYPED.flatmap(lambda typed: st.tuples(st.just(typed[0]), typed[1])))
    def check(typed_value):
        annotation, value = typed_value
        trip = Trip(annotation)
        try:
            trip.call(value)
        except InvalidJob:
            accepted.append(False)
            return
        arrived = trip(value)
        assert (arrived, set_fields(arrived)) == (value, set_fields(value))
        accepted.append(True)

    check()
    assert 0.5 < sum(accepted) / len(accepted) < 1
