"""What the docs and the deployment files name exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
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
    assert declared_settings() - settings_in(ROOT / "docs/settings.md", ROOT / "docs/events.md") == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], path


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = {page.name for page in ROOT.glob("docs/*.md")} - {"README.md"}
    assert {name for name in pages if f"]({name})" not in index} == set()
