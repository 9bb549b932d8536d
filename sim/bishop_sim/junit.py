"""JUnit files: what a bench writes in them, and what a report reads of those of `bishop verify`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

USUAL_SUFFIX = ".junit.xml"
BENCH = "bishop_sim.system.bench"
PROGRAM_PROPERTY = "program_sha256"


@dataclass(frozen=True)
class Regression:
    runs: int
    failures: list[str]
    program_sha256: str | None
    """The first release did not write it."""


def add_properties(junit: Path, properties: Mapping[str, str]) -> None:
    with suppress(ElementTree.ParseError):  # the bench crashed, which its runner reports
        tree, listed = ElementTree.parse(junit), ElementTree.Element("properties")
        for name, value in properties.items():
            ElementTree.SubElement(listed, "property", name=name, value=value)
        for suite in tree.iter("testsuite"):
            suite.insert(0, listed)
        tree.write(junit, "utf-8", xml_declaration=True)


def read_regression(contents: bytes) -> Regression:
    """Raises a ValueError whose text is a clause about the file."""
    try:
        root = ElementTree.fromstring(contents)
    except (ElementTree.ParseError, LookupError) as error:  # the second: an unknown encoding
        raise ValueError(f"it is damaged: {error}") from None
    cases = root.iter("testcase")
    ran = [c for c in cases if c.get("classname") == BENCH and c.find("skipped") is None]
    if not ran:
        raise ValueError("it holds no run of `bishop verify`")
    faults = ([*case.findall("failure"), *case.findall("error")] for case in ran)
    messages = [each[0].get("message") or "It gave no reason." for each in faults if each]
    properties = {each.get("name"): each.get("value") for each in root.iter("property")}
    return Regression(len(ran), messages, properties.get(PROGRAM_PROPERTY))
