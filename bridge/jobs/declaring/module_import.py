"""Imports the user's own module, named by a path or a dotted name."""

import hashlib
import importlib
import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from bridge.errors import BridgeError


def locate(source: str) -> tuple[Path, str]:
    """The folder to import from, and the dotted name. A file in a package is imported as part of it."""
    path = Path(source).expanduser().absolute()
    if path.suffix != ".py" and Path(source).name == source:
        return Path.cwd(), source
    if not path.exists():
        raise BridgeError(f"there is no file {path}")
    folder, names = path.parent, [] if path.name == "__init__.py" else [path.stem]
    while (folder / "__init__.py").exists():
        folder, names = folder.parent, [folder.name, *names]
    return folder, ".".join(names)


def import_from(folder: Path, name: str) -> ModuleType:
    """Prefers the module in `folder` to an installed one of the same name, even one already imported."""
    sys.path[:0] = dict.fromkeys([str(folder), str(Path.cwd())])
    importlib.invalidate_caches()
    _set_up_django()
    top, dot, rest = name.partition(".")
    own = PathFinder.find_spec(top, [str(folder)])
    if own and own.origin and top in sys.modules and getattr(sys.modules[top], "__file__", "") != own.origin:
        top += "_" + hashlib.sha256(bytes(folder)).hexdigest()[:8]
        _import_as(top, own.origin)
    return importlib.import_module(top + dot + rest)


def _set_up_django() -> None:
    """Models can be imported only after this. A module that first extends `sys.path` must do it itself."""
    settings = os.environ.get("DJANGO_SETTINGS_MODULE", "").partition(".")[0]
    found = settings and importlib.util.find_spec(settings) and importlib.util.find_spec("django")
    if found and not importlib.import_module("django.apps").apps.ready:
        importlib.import_module("django").setup()


def _import_as(name: str, file: str) -> None:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
