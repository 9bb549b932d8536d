"""Gives Yosys's Verilog names that a person can follow, and that an edit elsewhere does not move.

Amaranth numbers the wires that have no name, `$17`, and tells equal names apart by a number that
counts the whole module, `valid$204`. Only names change here, and never logic.
"""

import re
from collections import Counter
from collections.abc import Mapping

from bishop_hw import source_lines

_MODULE = re.compile(r"^module (\S+?) ?\(.*?^endmodule$", re.M | re.S)
_UNREADABLE = re.compile(r"\\\S+ |\b_\d+_\b")
_NAME = r"(\\\S+ |\w+)"
_DECLARATION = re.compile(
    rf"^  (input|output|inout|wire|reg) (?:signed )?(?:\[\S+\] )?{_NAME}( \[)?", re.M
)
_INSTANCE = re.compile(rf"^  (\S+) +{_NAME} \(\n((?:    \..*\n)+)", re.M)
_CONNECTION = re.compile(rf"^    \.{_NAME}\((.*)\),?$", re.M)
_STATEMENT = re.compile(r"^  (?:assign .*|always .*\n(?:    .*\n)+)", re.M)
_TARGET = re.compile(rf"^ +(?:assign )?(?:\{{ )?{_NAME}(?:\[.*?\])?(?:,.*\}})? <?= (.*);", re.M)
_ANONYMOUS = re.compile(r"\\\$\d+ |_\d+_")
_OPERATOR = re.compile(r"(?:^| )([~!&|^*+?<>=-]+) ")
_OPERATIONS = {
    "~": "not", "!": "zero", "&": "and", "|": "or", "^": "xor", "+": "sum", "-": "less",
    "*": "product", "?": "choice", "==": "equal", "!=": "differs", "<<": "shifted", ">>": "shifted",
    ">>>": "shifted", "<": "below", "<=": "at_most", ">": "above", ">=": "at_least",
}  # fmt: skip
_STATE_WIRE = re.compile(r"^  assign in_([A-Z]\w*) = (?:! (\w+)|(\w+) == \d+'h(\w+));$", re.M)


def readable(text: str, top: str) -> str:
    """Every name inside the modules as a plain one. The ports of `top` stay as they are."""
    names = {
        module[1]: _new_names(source_lines.stripped(module[0]), keep_ports=module[1] == top)
        for module in _MODULE.finditer(text)
    }

    def with_new_ports(instance: re.Match[str]) -> str:
        ports = names.get(instance[1], {})
        return re.sub(
            r"(?m)(?<=^    \.)\\\S+ ", lambda port: ports.get(port[0], port[0]), instance[0]
        )

    def renamed(module: re.Match[str]) -> str:
        body, own = _INSTANCE.sub(with_new_ports, module[0]), names[module[1]]
        return _with_named_states(_UNREADABLE.sub(lambda name: own.get(name[0], name[0]), body))

    return _MODULE.sub(renamed, text)


class _Names(dict[str, str]):
    """New names by old, each of them unique in its module."""

    def __init__(self, taken: set[str]) -> None:
        super().__init__()
        self._taken, self._uses = taken, Counter[str]()

    def give(self, old: str, wanted: str, *, numbered: bool = False) -> None:
        name = wanted
        while name in self._taken or (numbered and name == wanted):
            self._uses[wanted] += 1
            name = f"{wanted}_n{self._uses[wanted] + 1}"
        self._taken.add(name)
        self[old] = name


def _new_names(module: str, *, keep_ports: bool) -> Mapping[str, str]:
    declarations = _DECLARATION.findall(module)
    instances = _INSTANCE.findall(module)
    kept = {name for kind, name, _ in declarations if keep_ports and kind not in ("wire", "reg")}
    memories = {name for _, name, is_memory in declarations if is_memory}
    declared = [name for _, name, _ in declarations if "$auto$" not in name and name not in kept]
    declared += [name for _, name, _ in instances]
    names = _Names({*declared, *kept})
    pins = {
        wire: f"{_plain(instance)}__{_plain(port)}"
        for _, instance, connections in instances
        for port, wire in _CONNECTION.findall(connections)
    }
    odd = [name for name in dict.fromkeys(declared) if _UNREADABLE.fullmatch(name)]
    # Whole signals first, so that their fields and elements can follow them.
    for name in sorted(odd, key=lambda name: (bool(re.search(r"[.\[]", name)), _number(name))):
        whole, part = re.findall(r"([^.\[ ]*)(\S*)", name)[0]
        if _ANONYMOUS.fullmatch(name):
            continue
        if part:
            names.give(name, _plain(names.get(f"{whole} ", whole) + part))
        elif name in memories:
            names.give(name, f"{_plain(name)}_ram")
        elif "$" in name and name in pins:
            names.give(name, pins[name])
        elif "$" in name:
            names.give(name, _plain(name), numbered=True)  # the bare name may be a keyword
        else:
            names.give(name, f"{_plain(name)}_")  # it is one
    _name_anonymous(module, [name for name in odd if _ANONYMOUS.fullmatch(name)], pins, names)
    return names


def _name_anonymous(module: str, wires: list[str], pins: Mapping[str, str], names: _Names) -> None:
    """After the named signal that each feeds, and what it does: `valid_and`, `count_next`."""
    feeds: dict[str, str] = {}
    operations: dict[str, str] = {}
    for statement in _STATEMENT.findall(module):
        if assignment := _TARGET.search(statement):
            target, value = assignment.groups()
            for wire in _ANONYMOUS.findall(statement):
                if wire != target:
                    feeds.setdefault(wire, target)
            if "posedge" in statement and _ANONYMOUS.fullmatch(value) and "[" not in statement:
                operations[value], feeds[value] = "next", target
            if statement.startswith("  assign") and (operator := _OPERATOR.search(value)):
                operations.setdefault(target, _OPERATIONS.get(operator[1], "value"))

    for wire in sorted(wires, key=_number):
        fed, passed = wire, set()
        while _ANONYMOUS.fullmatch(fed) and fed not in pins and fed in feeds and fed not in passed:
            passed.add(fed)
            fed = feeds[fed]
        owner = pins.get(fed, "unused") if _ANONYMOUS.fullmatch(fed) else names.get(fed, fed)
        names.give(wire, f"{_plain(owner)}_{operations.get(wire, 'value')}")


def _plain(name: str) -> str:
    name = re.sub(r"\$\d+|[\\$\] ]", "", name).replace(".", "__")
    return re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)


def _number(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]


def _with_named_states(module: str) -> str:
    """Constants for the states of each `state_machine`, which has a wire `in_STATE` for each."""
    machines: dict[str, dict[int, str]] = {}
    for state, if_first, register, code in _STATE_WIRE.findall(source_lines.stripped(module)):
        machines.setdefault(if_first or register, {})[int(code or "0", 16)] = state
    for register, states in machines.items():
        module = _with_constants(module, register, states)
    return module


def _with_constants(module: str, register: str, states: Mapping[int, str]) -> str:
    bits = max(max(states).bit_length(), 1)

    def constant(match: re.Match[str]) -> str:
        return match[1] + states.get(int(match[3], 16), match[2])

    def labels(case: re.Match[str]) -> str:
        return re.sub(rf"(?m)^({case[1]}  )(\d+'h(\w+))(?=:$)", constant, case[0])

    module = re.sub(rf"(?ms)^( +)casez \({register}\)$.*?^\1endcase", labels, module)
    module = re.sub(rf"( {register}_next = )(\d+'h(\w+))(?=;)", constant, module)
    listed = "".join(f"  localparam {name} = {bits}'d{code};\n" for code, name in states.items())
    return module.replace(");\n", f");\n{listed}", 1)
