"""The `src` attributes by which Verilog and RTLIL say which line of Python made each part."""

import re

_LINE = re.compile(r'^ *(?:\(\* src = |attribute \\src )"(.*):(\d+)"(?: \*\))?\n', re.M)
_INLINE = re.compile(r'\(\* src = "([^"\n]*):(\d+)" \*\) ')
_INSIDE_PACKAGE = re.compile(
    r".*/((?:bishop_hw|bishop_fpga)/.*)|.*/(?:amaranth/.*|contextlib\.py)|(?:.*/)?(.*)"
)
_MODULE = re.compile(r"^module \\?([^\s(]+)")
_DECLARED = re.compile(
    r" +(?:(?:wire|memory) .*\\(\S+)$"  # in RTLIL
    r"|(?:input|output|inout|wire|reg) (?:signed )?(?:\[\S+\] )?(\w+)(?: ?[;=]| \[))"
)


def relative(text: str) -> str:
    """Paths from the package on, or a user's file by its name. Libraries' are left out."""

    def shortened(mark: re.Match[str]) -> str:
        path = next(_INSIDE_PACKAGE.finditer(mark[1]))
        return mark[0].replace(mark[1], short) if (short := path[1] or path[2]) else ""

    return _INLINE.sub(shortened, _LINE.sub(shortened, text))


def stripped(text: str) -> str:
    return _INLINE.sub("", _LINE.sub("", text)) if "src " in text else text


def by_signal(text: str) -> dict[str, str]:
    """`FILE:LINE` for each signal and memory, by its path from the top, such as `dense.issued`."""
    found, path, mark = {}, [], None
    for line in text.splitlines(keepends=True):
        if marked := _LINE.match(line):
            mark = f"{marked[1]}:{marked[2]}"
        elif not line.lstrip().startswith(("(*", "attribute")):
            if module := _MODULE.match(line):
                path = re.split(r"\.|__", module[1])[1:]
            elif mark and (name := _DECLARED.match(line)):
                found[".".join([*path, name[1] or name[2]])] = mark
            mark = None
    return found
