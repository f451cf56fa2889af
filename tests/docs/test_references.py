"""What the docs and the deployment files name exists, and the generated reference is up to date."""

import re
from pathlib import Path

import pytest

from tests.docs import reference

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
DEPLOYMENT = [ROOT / "Dockerfile", ROOT / "infra/compose.yaml", *ROOT.glob("infra/azure/**/*.bicep")]
SETTING = r"\b(?:SERVICEBUS|BRIDGE|SBRIDGE|CELERY|QUEUE|OPENAPI)_[A-Z_]*[A-Z]\b"


def declared_settings():
    source = "".join(file.read_text() for part in ("bridge", "tasks") for file in (ROOT / part).rglob("*.py"))
    return set(re.findall(rf'alias="({SETTING})"', source))


def settings_in(*files):
    return {name for file in files for name in re.findall(SETTING, file.read_text())}


def test_every_setting_that_is_named_is_declared():
    assert settings_in(*PAGES, *DEPLOYMENT) - declared_settings() == set()


def test_every_setting_is_documented():
    assert declared_settings() - settings_in(ROOT / "docs/reference/settings.md") == set()


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.name)
def test_the_reference_is_up_to_date(page):
    assert page.read_text() == reference.generated(page), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in map(reference.anchor, headings), f"{path}#{anchor}"


def test_the_files_that_contributing_names_exist():
    files = [str(file) for part in ("bridge", "tasks", "tests") for file in (ROOT / part).rglob("*")]
    named = re.findall(r"`([\w/]+\.(?:py|sql))`", (ROOT / "CONTRIBUTING.md").read_text())
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = {str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/**/*.md")} - {"README.md"}
    assert {name for name in pages if f"]({name})" not in index} == set()
