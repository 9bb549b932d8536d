"""What can be checked of the docs without running them."""

import re

import pytest

from bishop.cli import build_parser
from manual import DOCS, PAGES, ROOT, commands, examples

OUTSIDE = ["../README.md", "../CONTRIBUTING.md"]
MOST_WORDS = 36_000


def prose(path):
    return re.sub(r"(?ms)^```.*?^```", "", path.read_text("utf-8"))


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES + OUTSIDE)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(DOCS / page)):
        target = (DOCS / page).parent / file if file else DOCS / page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_contents_list_every_page():
    listed = re.findall(r"\]\(([^)]*)\)", prose(DOCS / "README.md"))
    assert {"README.md", *listed} == set(PAGES)


def test_the_commands_have_the_options_that_the_docs_give_them():
    shown = [
        words
        for page in PAGES
        for language, text in examples(page)
        if language in ("sh", "console")
        for words, _ in commands(language, text)
    ]
    ours = [build_parser().parse_args(words[1:]) for words in shown if words[0] == "bishop"]
    assert len(ours) > 50


def test_the_manual_stays_short():
    files = [ROOT / "README.md", *(DOCS / page for page in PAGES)]
    assert sum(len(file.read_text("utf-8").split()) for file in files) <= MOST_WORDS
