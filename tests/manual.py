"""The docs and their examples, for tests to read."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = sorted(path.relative_to(DOCS).as_posix() for path in DOCS.rglob("*.md"))


def examples(page):
    """The language and the text of each block that has a language."""
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (DOCS / page).read_text("utf-8"))


def code_blocks(page, language):
    return [text for its, text in examples(page) if its == language]


def commands(language, text):
    """Each command's words, and the lines that a `console` block shows after it."""
    parts = text.splitlines() if language == "sh" else re.split(r"(?m)^\$ ", text)[1:]
    for command, *shown in filter(None, map(str.splitlines, parts)):
        if words := shlex.split(command, comments=True):
            yield words, shown
