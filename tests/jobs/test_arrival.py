"""Values reach the job unchanged by every way to submit, and not only by `.call`."""

import json
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr, field_validator

from bridge import Coalesce, InvalidJob, call, current_job, job
from bridge.exact_json import loads_exact
from bridge.jobs.declaring.definition import JobDefinition
from bridge.jobs.wire import JobRequest
from bridge.testing import InProcessQueue


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None


class Price(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100


@job
def update(patch: Patch):
    return patch.model_dump(exclude_unset=True)


@job
def charge(price: Price): ...


@job
def identify(number: int, share: float = 0):
    return [str(number), share]


@job(coalesce=Coalesce(mode="collect"))
def add_up(amount: Decimal):
    return [str(Decimal(str(each["amount"]))) for each in current_job().calls]


def results(*bodies):
    with InProcessQueue([update, identify, add_up]) as queue:
        for body in bodies:
            queue._service.http.post("v1/jobs", content=body).raise_for_status()
        return [attempt.job.result for attempt in queue.run_until_idle()]


def test_a_model_beside_its_function_keeps_its_unset_fields():
    request = call(update, {"patch": Patch(name="N")})
    assert results(json.dumps({"kind": "update", "args": request.args})) == [{"name": "N"}]
    assert request.args.in_full() == {"patch": {"name": "N", "email": None}}


def test_a_model_that_its_validator_would_change_again_is_refused():
    with pytest.raises(InvalidJob, match="another value"):
        call(charge, {"price": Price(cents=5)})
    assert call(charge, {"price": {"cents": 5}}).args == {"price": {"cents": 5}}


@pytest.mark.parametrize("kind", ["update", update])
def test_a_secret_is_never_sent_as_stars(kind):
    with pytest.raises(InvalidJob):
        call(kind, {"patch": {"name": SecretStr("hunter2")}})


@pytest.mark.parametrize("number", ["1234567890123456789", "9007199254740993", "-9007199254740993", "7"])
def test_a_whole_number_with_a_fraction_of_zeros_keeps_its_digits(number):
    args = f'{{"number": {number}.0, "share": 0.50}}'
    assert results(f'{{"kind": "identify", "args": {args}}}') == [[number, 0.5]]
    keyed = JobDefinition(identify, kind="identify", coalesce=Coalesce(key="{number}"))
    assert keyed.apply(JobRequest(kind="identify", args=loads_exact(args.encode()))).coalesce.key == number


def test_collected_calls_keep_their_digits():
    amounts = ["12345678901234567.89", "0.10", "2.5"]
    assert results(*(f'{{"kind": "add_up", "args": {{"amount": {each}}}}}' for each in amounts)) == [amounts]
