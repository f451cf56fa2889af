import asyncio
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field
from pydantic_core import PydanticCustomError

from bridge import BridgeError, Coalesce, Concurrency, InvalidJob, RateLimit, call, current_job, job
from bridge.jobs.declaring.definition import JobDefinition


def no_secrets(text):
    raise ValueError(f"{text} is not allowed")


class Order(BaseModel):
    id: int


class Cat(BaseModel):
    pet: Literal["cat"]


class Dog(BaseModel):
    pet: Literal["dog"]


def reindex(product_id: int, day: "date" = date(2030, 1, 1), order: Order | None = None, *, note=""):
    pass


def apply(args, request=None, **options):
    return JobDefinition(reindex, kind="reindex", **options).apply(call("reindex", args, **request or {}))


def test_a_decorated_function_is_still_itself():
    async def double(number: int):
        return number * 2

    assert job(double) is job(queue="maths")(double) is double
    assert asyncio.run(double(4)) == 8
    assert call(double).kind == "double"


def test_mistakes_outside_a_worker_say_what_to_do():
    with pytest.raises(TypeError, match="by name"):
        job("mail")
    with pytest.raises(BridgeError, match="put @job on it"):
        call(reindex)
    with pytest.raises(BridgeError, match="only inside a job"):
        current_job()


def test_arguments_get_their_annotated_types_and_defaults():
    convert = JobDefinition(reindex, kind="reindex").arguments.convert
    assert convert({"product_id": "7", "order": {"id": 3}}) == {
        "product_id": 7,
        "day": date(2030, 1, 1),
        "order": Order(id=3),
        "note": "",
    }
    assert convert({"product_id": 7, "day": "2031-02-03"})["day"] == date(2031, 2, 3)


def test_any_argument_name_works_and_kwargs_takes_the_rest():
    def odd(model_config: int, _hidden: int, copy: int = Field(1, gt=0), **rest): ...

    convert = JobDefinition(odd, kind="odd").arguments.convert
    given = {"model_config": 1, "_hidden": 2, "more": 3}
    assert convert(given) == given | {"copy": 1}
    with pytest.raises(InvalidJob, match=r"args\.copy"):
        convert(given | {"copy": 0})


@pytest.mark.parametrize(
    ("args", "field"),
    [
        ({}, "args.product_id"),
        ({"product_id": "hunter2"}, "args.product_id"),
        ({"product_id": 7, "colour": "hunter2"}, "args.colour"),
        ({"product_id": 7, "order": {"id": "hunter2"}}, "args.order.id"),
    ],
)
def test_wrong_arguments_are_refused_by_name(args, field):
    with pytest.raises(InvalidJob) as refusal:
        apply(args)
    assert str(refusal.value).startswith(f"{field}: ")
    assert "hunter2" not in str(refusal.value)


def test_a_refusal_never_quotes_a_value():
    def picky(
        text: Annotated[str, AfterValidator(no_secrets)],
        pet: Annotated[Cat | Dog, Field(discriminator="pet")],
        uuid: UUID,
    ): ...

    with pytest.raises(InvalidJob) as refusal:
        JobDefinition(picky, kind="picky").apply(
            call("picky", {"text": "§", "pet": {"pet": "§"}, "uuid": "§"})
        )
    assert str(refusal.value).count("args.") == 3
    assert "§" not in str(refusal.value)


class Shipment(BaseModel, extra="forbid"):
    counts: dict[str, list[int]] = Field({}, alias="Counts")
    days: dict[date, Cat | Dog] = {}


def quoting(text):
    raise PydanticCustomError("taken", f"{text} is taken")


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ({"to": {"Counts": {"ada": [1, "x"]}}}, "args.to.Counts.*.1: Input should be a valid integer"),
        ({"to": {"days": {"ada@example.com": {"pet": "cat"}}}}, "args.to.days.*.[key]: "),
        ({"to": {"days": {"2030-01-02": {}}}}, "args.to.days.*.Cat.pet: Field required"),
        ({"to": {"ada": 1}}, "args.to.*: unknown field"),
        ({"to": {"dais": 1}}, "args.to.*: unknown field; did you mean days?"),
        ({"ada@example.com": 1}, "args.*: unknown field"),
        ({"user": "ada"}, "args.user: Input is not valid"),
    ],
)
def test_a_refusal_holds_none_of_the_senders_keys(args, text):
    def ship(to: Shipment = None, user: Annotated[str, AfterValidator(quoting)] = ""): ...

    with pytest.raises(InvalidJob) as refusal:
        JobDefinition(ship, kind="ship").apply(call("ship", args))
    assert str(refusal.value).startswith(text) and "ada" not in str(refusal.value)


def test_a_key_that_a_validator_made_a_number_is_not_taken_for_a_position():
    by_phone = BeforeValidator(lambda given: {int(key): each for key, each in given.items()})

    def text(days: Annotated[dict[int, date], by_phone]): ...

    with pytest.raises(InvalidJob, match=r"^args\.days\.\*: "):
        JobDefinition(text, kind="text").apply(call("text", {"days": {"5550100": "soon"}}))


def test_a_requests_unknown_field_is_named_only_if_it_looks_like_an_option():
    with pytest.raises(InvalidJob, match=r"^\*: unknown field; max-attempts: unknown field$"):
        call("ship", **{"ada@example.com": 1, "max-attempts": 1})


def test_a_default_of_none_allows_null():
    @dataclass
    class Note:
        text: str = None

    def older(
        text: str = None,  # noqa: RUF013
        short: str = Field(None, max_length=1),
        note: Note = None,
        filled: Annotated[int | None, AfterValidator(lambda n: n or 5)] = None,
        count: int = 0,
    ): ...

    convert = JobDefinition(older, kind="older").arguments.convert
    nulls = {"text": None, "short": None, "note": None}
    assert convert(nulls | {"filled": None}) == nulls | {"filled": 5, "count": 0}
    assert convert({"note": {"text": None}})["note"] == Note()
    with pytest.raises(InvalidJob, match=r"^args\.text: .*; args\.short: .*; args\.count: "):
        convert({"text": 1, "short": "long", "count": None})


@pytest.mark.parametrize(
    "key",
    [
        "{product_id}/{day.year}",
        lambda product_id, day: f"{product_id}/{day.year}",
        lambda day, product_id, **_: f"{product_id}/{day.year}",
        lambda args: f"{args['product_id']}/{args['day'].year}",
    ],
)
@pytest.mark.parametrize("product_id", [7, "7", 7.0])
def test_keys_are_made_from_converted_values_and_defaults(key, product_id):
    applied = apply(
        {"product_id": product_id},
        concurrency=Concurrency(key=key, limit=2),
        coalesce=Coalesce(key=key),
        rate_limit=RateLimit(key=key, limit=5),
    )
    assert applied.concurrency == Concurrency(key="7/2030", limit=2)
    assert applied.coalesce.key == applied.rate_limit.key == "7/2030"
    assert applied.args == {"product_id": product_id}


@pytest.mark.parametrize(("key", "note"), [("{note}", "x" * 513), ("{note}", "\0"), ("{order.id}", "")])
def test_a_key_that_cannot_be_made_refuses_the_job(key, note):
    with pytest.raises(InvalidJob, match=r"^coalesce\.key: "):
        apply({"product_id": 7, "note": note}, coalesce=Coalesce(key=key))


def test_declared_options_are_filled_in_and_others_stay_free():
    applied = apply({"product_id": 7}, {"priority": 3, "queue": "a", "timeout": None}, queue="a", timeout=9)
    assert (applied.queue, applied.timeout, applied.priority) == ("a", 9, 3)


@pytest.mark.parametrize(
    "override",
    [{"queue": "default"}, {"concurrency": Concurrency(key="7", limit=50)}, {"run_at": "2030-01-01T00:00Z"}],
)
def test_a_declared_option_cannot_be_overridden(override):
    with pytest.raises(InvalidJob, match=f"^{min(override)}: "):
        apply({"product_id": 7}, override, queue="a", delay=5, concurrency=Concurrency(key="{product_id}"))


def test_a_definition_tells_which_options_only_the_queue_enforces():
    def define(**options):
        return JobDefinition(lambda: None, kind="a", queue="mail", concurrency=None, **options)

    assert (define().needs_queue, define().options) == ([], {"queue": "mail"})
    everything = define(cron="* * * * *", rate_limit=RateLimit(limit=1), coalesce=Coalesce())
    assert everything.needs_queue == ["coalesce", "cron", "rate_limit"]


@pytest.mark.parametrize("tenant", ["{order.id}", lambda order: order.id])
def test_a_tenant_is_made_like_a_key(tenant):
    args = {"product_id": 1, "order": {"id": 7}}
    assert apply(args, tenant=tenant).tenant == apply(args, {"tenant": 7}, tenant=tenant).tenant == "7"
    with pytest.raises(InvalidJob, match="tenant: declared by the job"):
        apply(args, {"tenant": "8"}, tenant=tenant)
    with pytest.raises(InvalidJob, match="tenant: making it from args raised AttributeError"):
        apply({"product_id": 1}, tenant=tenant)


def test_only_a_limit_of_one_can_be_ordered():
    with pytest.raises(ValueError, match="ordered needs a limit of 1"):
        Concurrency(limit=2, ordered=True)
