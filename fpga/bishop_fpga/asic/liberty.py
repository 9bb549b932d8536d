"""The syntax of Liberty files: nested groups with attributes, and Boolean functions."""

import gzip
import operator
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import webencodings

from bishop_hw.errors import InputError

MAX_BYTES = 1 << 30
MAX_FUNCTION_LENGTH = 400
REMEDY = "Give a text Liberty file (.lib or .lib.gz), not a compiled .db."

_GAP = r"(?:\s|\\\r?\n|/\*.*?\*/|//[^\n]*)*+"
_STRING = r'"[^"]*+"'
_STATEMENT = re.compile(
    rf"{_GAP}(?:(?P<close>\}})|(?P<name>[\w.]++){_GAP}"
    rf'(?::{_GAP}(?P<value>{_STRING}|[^;\n"}}]*+)'
    rf'|\((?P<arguments>(?:{_STRING}|[^()"])*+)\){_GAP}(?P<open>\{{)?)){_GAP};?',
    re.DOTALL,
)
_ARGUMENT = re.compile(r'"([^"]*)"|([^\s,"\\]+)')


@dataclass
class Group:
    """`lists` has the attributes that take parentheses, such as a table's `values`."""

    kind: str
    name: str = ""
    arguments: tuple[str, ...] = ()
    values: dict[str, str] = field(default_factory=dict)
    lists: dict[str, list[tuple[str, ...]]] = field(default_factory=dict)
    children: list["Group"] = field(default_factory=list)

    def each(self, *kinds: str) -> Iterator["Group"]:
        return (child for child in self.children if child.kind in kinds)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            packed = file.read(2) == b"\x1f\x8b"
        with gzip.open(path) if packed else path.open("rb") as source:
            data = b"".join(islice(iter(lambda: source.read(1 << 20), b""), MAX_BYTES >> 20))
            if source.read(1):
                raise OSError(f"it is over {MAX_BYTES >> 20} MiB")
    except FileNotFoundError:
        raise InputError(f"The library {path} does not exist. Check the path.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read the library {path}: {error}. {REMEDY}") from error
    return webencodings.decode(data, "utf-8")[0].replace("\r\n", "\n")


def parse(text: str) -> Group:
    """The `library` group. Raises ValueError with the line of the first fault."""
    stack, position = [Group("file")], 0
    while match := _STATEMENT.match(text, position):
        position = match.end()
        if match["close"]:
            if len(stack) == 1:
                break
            stack.pop()
        elif match["arguments"] is None:
            stack[-1].values[match["name"]] = match["value"].partition("/*")[0].strip().strip('"')
        else:
            arguments = tuple(a or b for a, b in _ARGUMENT.findall(match["arguments"]))
            if match["open"]:
                stack[-1].children.append(Group(match["name"], "".join(arguments[:1]), arguments))
                stack.append(stack[-1].children[-1])
            else:
                stack[-1].lists.setdefault(match["name"], []).append(arguments)
    gap = re.compile(_GAP, re.DOTALL).match(text, position)
    if gap and gap.end() < len(text):
        raise ValueError(f"line {text.count(chr(10), 0, gap.end()) + 1} is not Liberty")
    if len(stack) > 1:
        raise ValueError(f"it ends inside the group {stack[-1].kind} ({stack[-1].name})")
    if (library := next(stack[0].each("library"), None)) is None:
        raise ValueError("it has no library group")
    return library


Function = Callable[[Mapping[str, Any]], Any]
"""Of the pins' values, which may be arrays of bits. The pins "0" and "1" are the constants."""

_TOKEN = re.compile(r"[\w\[\].]+|\S")
_BINARY = (("|+", operator.or_), ("&*", operator.and_), ("^", operator.xor))


@cache
def function(text: str) -> Function:
    """Inversion binds tightest, then XOR, AND and OR. Two terms side by side are an AND."""
    tokens = ["", *reversed(_TOKEN.findall(text))]

    def binary(level: int) -> Function:
        if level == len(_BINARY):
            return unary()
        (signs, apply), terms = _BINARY[level], [binary(level + 1)]
        while token := tokens[-1]:
            if token in signs:
                tokens.pop()
            elif apply is not operator.and_ or token in "|+)":
                break
            terms.append(binary(level + 1))

        def combined(pins: Mapping[str, Any]) -> Any:
            value = terms[0](pins)
            for term in terms[1:]:
                value = apply(value, term(pins))
            return value

        return combined if len(terms) > 1 else terms[0]

    def unary() -> Function:
        token = tokens.pop() if tokens[-1] else ""
        if token == "!":
            return _inverted(unary())
        term: Function = operator.itemgetter(token)
        if token == "(":
            term = binary(0)
            token = "word" if tokens[-1] and tokens.pop() == ")" else ""
        if not re.match(r"\w", token):
            raise ValueError(f"the function {text!r} is malformed")
        while tokens[-1] == "'":
            tokens.pop()
            term = _inverted(term)
        return term

    if len(text) > MAX_FUNCTION_LENGTH or text.count("(") > 60:
        raise ValueError(f"the function {text!r:.60} is too long")
    result = binary(0)
    if tokens != [""]:
        raise ValueError(f"the function {text!r} is malformed")
    return result


def _inverted(term: Function) -> Function:
    return lambda pins: ~term(pins)
