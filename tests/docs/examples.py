"""Reads the examples in a page.

A block that begins with a comment naming a file is appended to that file. `pycon` and `console` blocks must
print what they show, where `...` stands for any text.
"""

import doctest
import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
MATCHING = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


def write_if_named(text, folder=Path()):
    if named := re.match(r"(?:#|//) (\S*\.(?:py|sh|toml|mjs|env))\n", text):
        with (folder / named[1]).open("a") as file:
            file.write(text)
    return named


def commands(console):
    """Pairs of a shell command and what it is shown to print."""
    found = re.findall(r"^\$ (.*\n(?:> .*\n)*)((?:(?!\$ ).*\n)*)", console, re.MULTILINE)
    return [(command.replace("\n> ", "\n"), shown) for command, shown in found]


def matches(shown, printed):
    return doctest.OutputChecker().check_output(shown, printed, MATCHING)
