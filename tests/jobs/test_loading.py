from pathlib import Path

import pytest

from bridge import BridgeError
from bridge.jobs.declaring.loading import load_jobs

HEAD = "from bridge import Concurrency, job\n"

pytestmark = pytest.mark.usefixtures("own_imports")


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(HEAD + text)


@pytest.mark.parametrize("source", ["tasks", "tasks.py", "./tasks.py"])
def test_the_users_tasks_module_is_loaded(source):
    write("mail.py", "@job\ndef send(): ...")
    write(
        "tasks.py", "import mail\n@job(cron='*/5 * * * *', timezone='Europe/Berlin')\nasync def sweep(): ..."
    )
    loaded = load_jobs(source)
    assert list(loaded) == list(load_jobs(source)) == ["send", "sweep"]
    assert (loaded["sweep"].cron, loaded["sweep"].timezone) == ("*/5 * * * *", "Europe/Berlin")
    assert (loaded["send"].cron, loaded["send"].timezone) == (None, "UTC")


@pytest.mark.parametrize("source", ["shop.work", "shop/work.py", "shop", "shop/", "shop/__init__.py"])
def test_a_module_of_a_package_can_import_from_that_package(source):
    write("shop/__init__.py", "@job\ndef first(): ...\nfrom . import work")
    write("shop/prices.py", "VAT = 20")
    write("shop/work.py", "from .prices import VAT\n@job(kind='shop.vat')\ndef vat(): return VAT")
    assert load_jobs(source)["shop.vat"].function() == 20


def test_a_file_elsewhere_imports_its_siblings_and_from_the_working_folder():
    write("here.py")
    write("folder/beside.py")
    write("folder/work.py", "import beside, here\n@job\ndef run(): ...")
    assert list(load_jobs("folder/work.py")) == ["run"]


def test_annotations_may_name_what_is_defined_later_or_only_for_type_checkers():
    write("work.py", "@job\ndef run(day: 'date') -> 'Unknown': ...\nfrom datetime import date")
    assert load_jobs("work")["run"].arguments.convert({"day": "2030-01-02"})["day"].day == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "declares no jobs"),
        ("1 / 0", r"ZeroDivisionError.*work\.py, line 2"),
        ("raise SystemExit(2)", "SystemExit"),
        ("def (", r"SyntaxError.*line 2"),
        ("@job\ndef a(): ...\n@job\ndef a(): ...", "job a is declared twice"),
        ("@job(concurrency=Concurrency(key='{idd}'))\ndef a(id): ...", "job a: .*'idd'"),
        ("@job(concurrency=Concurrency(key='{}'))\ndef a(id): ...", "job a: .*not one of its arguments"),
        ("@job(concurrency=Concurrency(key=lambda idd: idd))\ndef a(id): ...", "job a: .*'idd'"),
        ("@job(concurrency=Concurrency(limit=0))\ndef a(): ...", r"limit: .*line 2"),
        ("@job(cron='61 * * * *')\ndef a(): ...", "job a: bad cron .*minute"),
        ("@job(cron='0 0 30 2 *')\ndef a(): ...", "job a: bad cron"),
        ("@job(cron='* * * * *', timezone='Mars/Olympus')\ndef a(): ...", "job a: unknown timezone"),
        ("@job(cron='* * * * *')\ndef a(id): ...", r"job a: .*needs a default.*args\.id"),
        ("@job(retries=3)\ndef a(): ...", "job a: .*no option 'retries'"),
        ("@job(max_attempts=0)\ndef a(): ...", "job a: max_attempts"),
        ("@job\ndef a(): yield", "job a: a generator"),
        ("class C: ...\n@job\ndef a(c: C): ...", "job a: .*JSON cannot give"),
    ],
)
def test_a_bad_module_is_refused_with_its_cause(text, words):
    write("work.py", text)
    with pytest.raises(BridgeError, match=words):
        load_jobs("work.py")


@pytest.mark.parametrize(
    ("source", "words"), [("gone.py", "no file .*gone.py"), ("gone", "No module named 'gone'")]
)
def test_a_missing_module_is_named(source, words):
    with pytest.raises(BridgeError, match=words):
        load_jobs(source)


@pytest.mark.parametrize(
    ("one", "other", "loads"),
    [
        ("limit=1", "group='a', limit=1", True),
        ("limit=1", "group='a', limit=2", False),
        ("group='db', key='{id}'", "group='db', key='x', limit=2", False),
        ("group='db', key='x'", "group='db', key=lambda id: id, limit=2", False),
        ("group='db', key='read'", "group='db', key='reads', limit=2", True),
        ("group='db', key='read/{id}'", "group='db', key='write/{id}', limit=2", True),
    ],
)
def test_two_kinds_must_agree_on_the_limit_of_keys_that_they_may_share(one, other, loads):
    declare = "@job(concurrency=Concurrency({}))\ndef {}(id): ...\n".format
    write("work.py", declare(one, "a") + declare(other, "b"))
    if loads:
        assert list(load_jobs("work.py")) == ["a", "b"]
    else:
        with pytest.raises(BridgeError, match="jobs a and b declare different limits"):
            load_jobs("work.py")


DECORATORS = """
import contextlib, functools

def bare(function):
    return lambda **keywords: f"guarded {function(**keywords)}"

def wrapping(function):
    return functools.wraps(function)(bare(function))

class Guard:
    def __init__(self, function): self.function = function
    def __call__(self, **keywords): return f"guarded {self.function(**keywords)}"

def instance(function):
    return functools.update_wrapper(Guard(function), function)

def mail_job(function):
    return job(queue="mail")(function)

def own_job(function):
    @job
    @functools.wraps(function)
    def run(**keywords): return function(**keywords)
    return run

def positional(function):
    return lambda *arguments: function(*arguments)

registry = []
def register(function):
    registry.append(function)
    return function

def hiding(function):
    registry.append(function)
    return lambda **keywords: registry[-1](**keywords)
"""
CHARGE = "def charge(n: int): return n\n"


def load_decorated(text, source="work.py"):
    write("guards.py", DECORATORS)
    write("work.py", "from guards import *\n" + text)
    write("importer.py", "import work")
    return load_jobs(source)["charge"]


@pytest.mark.parametrize("source", ["work.py", "importer.py"])
@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("@wrapping\n@job\n" + CHARGE, "guarded 7"),
        ("@bare\n@job(\n    queue='a',\n)\n" + CHARGE, "guarded 7"),
        ("@instance\n@job\n" + CHARGE, "guarded 7"),
        ("@mail_job\n@wrapping\n" + CHARGE, "guarded 7"),
        ("@register\n@own_job\n" + CHARGE, 7),
        ("@bare\n@wrapping\n@job\n@wrapping\n" + CHARGE, "guarded guarded guarded 7"),
        ("@functools.cache\n@bare\n@job\n" + CHARGE, "guarded 7"),
        ("@job\n" + CHARGE + "charge = bare(charge)", "guarded 7"),
        ("def make():\n  @bare\n  @job\n  " + CHARGE + "make()", "guarded 7"),
        ("class Shop:\n  @staticmethod\n  @bare\n  @job\n  " + CHARGE, "guarded 7"),
        ("@register\n@job\n" + CHARGE, 7),
        ("@job\n" + CHARGE + "@job(kind='other')\ndef charge(): ...", 7),
    ],
)
def test_a_decorator_above_job_runs(text, result, source):
    charge = load_decorated(text, source)
    assert charge.function(**charge.arguments.convert({"n": "7"})) == result


def test_an_async_decorator_above_job_makes_an_async_job():
    text = "def later(f):\n  async def run(n): return f(n)\n  return run\n@later\n@job\n" + CHARGE
    assert load_decorated(text).is_async


@pytest.mark.parametrize(
    "text",
    [
        *(f"@{above}\n@job\n{CHARGE}" for above in ("Guard", "hiding", "positional", "registry.append")),
        "@bare\n@mail_job\n" + CHARGE,
        "@wrapping\n@own_job\n" + CHARGE,
        "@job\n" + CHARGE + "charge = Guard(charge)",
        "for kind in ('charge', 'other'):\n  @bare\n  @job(kind=kind)\n  " + CHARGE,
    ],
)
def test_a_decorator_above_job_that_cannot_be_run_stops_the_start(text):
    with pytest.raises(BridgeError, match=r"^job charge: .*decorator"):
        load_decorated(text)
