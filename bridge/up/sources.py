"""Finds the project's files that the jobs are made of, by loading the jobs in a process of their own."""

import ast
import json
import os
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import bridge
from bridge.errors import BridgeError
from bridge.jobs.declaring.loading import load_jobs

_LOAD_SECONDS = 60


def find_sources(jobs: str) -> set[Path]:
    """Raises `BridgeError` if the jobs cannot be loaded."""
    command = [sys.executable, "-P", "-m", __name__, jobs]
    try:
        child = subprocess.run(command, input=b"", capture_output=True, timeout=_LOAD_SECONDS)
    except subprocess.TimeoutExpired:
        raise BridgeError(f"loading the jobs from {jobs} took more than {_LOAD_SECONDS} s") from None
    if not child.stdout:
        raise BridgeError(f"loading the jobs from {jobs} ended the process with code {child.returncode}")
    answer = json.loads(child.stdout)
    if "error" in answer:
        raise BridgeError(answer["error"])
    return set(map(Path, answer["files"]))


def _project_files() -> set[Path]:
    """Those that are loaded, and those that an import inside a function would load later."""
    packages = [name for name in sys.path if Path(name).name in ("site-packages", "dist-packages")]
    libraries = [sysconfig.get_path("stdlib"), *packages, *bridge.__path__]
    installed = [Path(name).resolve() for name in libraries]

    def own(names: Iterable[object]) -> list[Path]:
        paths = (Path(name).resolve() for name in names if isinstance(name, str))
        return [path for path in paths if not any(map(path.is_relative_to, installed))]

    folders = own(sys.path)
    unread = own(getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    files: set[Path] = set()
    while unread:
        if (file := unread.pop()) not in files:
            files.add(file)
            with suppress(OSError, SyntaxError, ValueError):  # it is watched all the same
                unread += own(map(str, _possible_imports(file, folders)))
    return files


def _possible_imports(file: Path, folders: list[Path]) -> Iterator[Path]:
    """Every file that an import in `file` could name, whether or not it exists yet."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        package, level = (node.module or "", node.level) if isinstance(node, ast.ImportFrom) else ("", 0)
        for alias in node.names:
            for path in file.parents[level - 1 : level] if level else folders:
                for part in filter(None, f"{package}.{alias.name}".split(".")):
                    path = path / part
                    yield from (path.with_suffix(".py"), path / "__init__.py")


def _main(jobs: str) -> None:
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)  # the jobs' module may print
        try:
            load_jobs(jobs)
            json.dump({"files": list(map(str, _project_files()))}, answer)
        except BridgeError as error:
            json.dump({"error": str(error)}, answer)
    os._exit(0)  # without waiting for any thread that the module started


if __name__ == "__main__":
    _main(sys.argv[1])
