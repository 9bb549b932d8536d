"""The files that go with the core's Verilog, made from the one register map."""

import re
from collections.abc import Iterator, Sequence
from importlib.resources import files

from bishop_hw.config import Config
from bishop_hw.registers import (
    IDENTITY,
    MEANINGS,
    CoreRegister,
    CoreStatus,
    Counter,
    Register,
    Status,
)

REGISTERS = (*Register, *CoreRegister, *Counter)
STATUS_BITS = (*Status, *CoreStatus)
HEADER = "bishop.h"


def collateral(
    config: Config, name: str, axi_bits: int | None = None, vectors: Sequence[str] = ()
) -> dict[str, str]:
    """By file name, for a core whose top module is `name`.

    With `vectors`, FuseSoC simulates an export's bench.v on those files, and not the first check.
    """
    # Not `.v`, so that a script which synthesises the folder's `*.v` does not take it.
    bench = "bench.v" if vectors else f"{name}_bench.sv"
    data = "".join(f"\n      - {file}: {{file_type: user, copyto: {file}}}" for file in vectors)
    values = {each.name: 4 * each for each in REGISTERS} | {
        "NAME": name,
        "AXI_BITS": axi_bits or config.bus_bits,
        "BENCH": bench + data,
        "FINGERPRINT": f"{config.fingerprint:08x}",
        "FINGERPRINT_REGISTER": 4 * Register.FINGERPRINT,
        "IDENTITY_VALUE": f"{IDENTITY:08x}",
        "FAILED": Status.DONE.value | CoreStatus.BUS_ERROR.value,
    }

    def filled(template: str) -> str:
        return re.sub(r"@([A-Z_]+)@", lambda key: str(values[key[1]]), _template(template))

    return {
        HEADER: c_header(),
        f"{name}_registers.md": "".join(f"{line}\n" for line in _register_page(config, name)),
        f"{name}.core": filled("fusesoc.core"),
        f"{name}_vivado.tcl": filled("vivado.tcl"),
        **({} if vectors else {bench: filled("smoke.v")}),
    }


def c_header() -> str:
    """The register map and the driver. They are the same for every config."""
    lines = [
        "/* The registers of a Bishop core, as byte offsets, and a driver for it, in C99. */",
        "#ifndef BISHOP_H\n#define BISHOP_H\n\n#include <stdint.h>\n",
        f"#define BISHOP_IDENTITY_VALUE 0x{IDENTITY:08X}u\n",
        *(_define(each.name, 4 * each, MEANINGS[each.name]) for each in REGISTERS),
        "",
        *(_define(f"STATUS_{bit.name}", bit, MEANINGS[str(bit.name)]) for bit in STATUS_BITS),
        "",
        _template("driver.h"),
        "#endif\n",
    ]
    return "\n".join(lines)


def driver_results() -> list[str]:
    """The names of `bishop_result`, by value."""
    return re.findall(r"^  (BISHOP_[A-Z_]+)(?=,|\n)", _template("driver.h"), re.M)


def register_tables() -> Iterator[str]:
    """The register map as lines of Markdown."""
    yield "| Index | Byte offset | Register | Meaning |\n| --- | --- | --- | --- |"
    for each in REGISTERS:
        yield f"| {each.value} | 0x{4 * each:02X} | `{each.name}` | {MEANINGS[each.name]} |"
    yield "\n| Bit of `STATUS` | Name | Meaning |\n| --- | --- | --- |"
    for bit in STATUS_BITS:
        yield f"| {bit.bit_length() - 1} | `{bit.name}` | {MEANINGS[str(bit.name)]} |"


def _register_page(config: Config, name: str) -> Iterator[str]:
    yield f"# The registers of `{name}`\n"
    yield "Each has 32 bits, and is written whole. Others read as zero. A start clears the"
    yield f"counters, from `CYCLES` on. `FINGERPRINT` reads 0x{config.fingerprint:08X}.\n"
    yield from register_tables()
    yield "\n## Config\n\n```toml"
    yield from (f"{setting} = {value}" for setting, value in config.to_dict().items())
    yield "```"


def _define(name: str, value: int, meaning: str) -> str:
    return f"#define BISHOP_{name:<27} 0x{value:02X}u /* {meaning} */"


def _template(name: str) -> str:
    return (files("bishop_hw.ip") / name).read_text("utf-8")
