import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def test_the_image_pins_every_dependency_at_a_version_that_the_project_allows(pytestconfig):
    root = pytestconfig.rootpath
    lines = (root / "infra/requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]

    def is_met(needed):
        version = pins.get(canonicalize_name(needed.name))
        return version is not None and version in needed.specifier

    extras = [
        text for name, some in project["optional-dependencies"].items() if name != "all" for text in some
    ]
    unmet = [text for text in (*project["dependencies"], *extras) if not is_met(Requirement(text))]
    assert not unmet, "run the command at the top of infra/requirements.txt"
