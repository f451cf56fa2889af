"""`sbridge routes check`, beyond what loading the file finds."""

import sys
from pathlib import Path

import pytest

from bridge.drain.domain.rules import hiding_rules
from bridge.drain.settings import RequestSettings

JOBS = """
from typing import Annotated
from pydantic import BeforeValidator, Field
from bridge import job
print("loading")

@job
def bill(order: int, note: Annotated[str, BeforeValidator(str.strip)] = "", *,
         shop: str = Field(alias="Shop")): ...
@job
def anything(**fields): ...
"""


@pytest.fixture
def check(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("checked.py").write_text(JOBS)

    def run(rule, *more, route="", **options):
        Path("routes.toml").write_text(f'[routes.r]\nqueue = "q"\n{route}\n[[routes.r.rules]]\n{rule}')
        return cli("routes", "check", "--routes", "routes.toml", "--jobs", "./checked.py", *more, **options)

    return run


@pytest.mark.parametrize(
    "rule",
    [
        'kind = "bill"\nargs = {order = "{payload.id}", shop = "s", note = "{text}"}',
        'kind = "bill"\nargs = {order = 1, Shop = "s"}',
        'kind = "bill"\nargs = "{payload}"',
        'kind = "anything"\nargs = {what = 1}',
        'kind = "{type}"',
    ],
)
def test_rules_that_fit_the_jobs_pass(check, rule):
    assert check(rule, "--json").json["routes"]["r"]["rules"] == 1


def test_every_mistake_is_named_with_its_place(check):
    error = check(
        'jobs = [{kind = "bil"}, {kind = "bill", args = {ordr = 1, note = "", shop = ""}}]', fails=True
    ).error
    assert error.split("; route r: ") == [
        "route r: rule 1: job 1: kind: no job 'bil' is declared; did you mean bill?",
        "rule 1: job 2: args: bill needs the argument 'order'",
        "rule 1: job 2: args: bill has no argument 'ordr'",
    ]


def test_a_samples_values_are_checked(check):
    rule = 'when = {content_type = "text/*"}\nkind = "bill"\nargs = {order = "{text}", shop = "s"}'
    Path("sample").write_text("7")
    assert '"order":"7"' in check(rule, "sample", "--content-type", "text/plain").stdout
    Path("sample").write_text("seven")
    assert (
        "would be rejected: args.order"
        in check(rule, "sample", "--content-type", "text/csv", fails=True).error
    )


def test_a_celery_route_is_checked_against_its_app(check):
    Path("app.py").write_text(
        "import celery\napp = celery.Celery()\n@app.task(name='charge')\ndef f(order): ..."
    )
    error = check('kind = "charge"\nargs = {id = 1}', route='target_celery_app = "app"', fails=True).error
    assert error == "route r: rule 1: args: f() got an unexpected keyword argument 'id'"


def test_a_hidden_rule_fails_the_check(check):
    error = check(
        'kind = "anything"\n[[routes.r.rules]]\nwhen = {type = "A"}\nignore = true', fails=True
    ).error
    assert error == "route r: rule 2 is never used, because of rule 1"


@pytest.mark.parametrize(
    ("whens", "hidden_by"),
    [
        ([{"type": "Order*"}, {"type": "OrderPlaced", "payload.n": 1}], [1]),
        ([{"type": "*Placed"}, {"type": "Shop.*.OrderPlaced"}], [1]),
        ([{"type": "A"}, {"type": "C"}, {"type": "B"}, {"type": ["A", "B"]}], [1, 3]),
        ([{"payload.n": 1.0}, {"payload.n": 1}], [1]),
        ([{"payload.n": "1"}, {"payload.n": 1}], None),
        ([{"type": "OrderPlaced"}, {"type": "Order*"}], None),
        ([{"type": "A"}, {"type": ["A", "B"]}], None),
        ([{"type": "A", "payload.n": 1}, {"type": "A"}], None),
        ([{"type": "*"}, {}], None),
    ],
)
def test_a_rule_is_hidden_only_if_earlier_ones_take_all_its_messages(whens, hidden_by):
    rules = RequestSettings.load(rules=[{"when": each, "kind": "k"} for each in whens]).rules
    assert list(hiding_rules(rules)) == ([(len(whens), hidden_by)] if hidden_by else [])
