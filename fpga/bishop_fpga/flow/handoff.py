"""Files for somebody else's flow: a board's whole design, and our script with its netlist."""

import re
from collections.abc import Mapping
from typing import Any

from bishop_fpga import tools
from bishop_fpga.boards import Board
from bishop_fpga.boards.parts import check_buildable
from bishop_fpga.flow import yosys
from bishop_fpga.flow.families import Family
from bishop_fpga.flow.steps import build_plan
from bishop_fpga.top import Top
from bishop_hw import source_lines, verilog

BOARD = "board"
_UNTRIED = "UNTRIED: this follows the vendor's documentation, and has never been run in its tools."
# Gowin's tools know the memory inside a package by these port names, and take no pins for it.
_IN_PACKAGE = {"clk_en": "cke", "cs": "cs_n", "ras": "ras_n", "cas": "cas_n", "we": "wen_n"}
_IN_PACKAGE |= {"a": "addr"}


def board_files(board: Board, name: str | None = None, *, marked: bool = False) -> dict[str, str]:
    """The board's top level as Verilog, with its pins and its clocks as its vendor takes them."""
    check_buildable(board)
    top = verilog.top_name(BOARD, name)
    plan = build_plan(board, Top(board), top, emit_src=marked, debug_verilog=True)
    # The plan's first line is Amaranth's own banner.
    text = verilog.tidied(plan.files[f"{top}.debug.v"].partition("\n")[2], top)
    files = verilog.delivered(verilog.with_plain_module_names(text, top), top, board.config)
    if board.device.family == "xilinx":
        script = f"# {_UNTRIED}\n#   vivado -mode batch -source {top}_vivado.tcl\n"
        script += plan.files[f"{top}.tcl"]
        return files | {f"{top}.xdc": plan.files[f"{top}.xdc"], f"{top}_vivado.tcl": script}
    if board.device.family == "ecp5":
        # The two clocks meet only in queues and synchronisers.
        apart = "BLOCK INTERCLOCKDOMAIN PATHS;\n" if board.sdram else ""
        return files | {f"{top}.lpf": f"{plan.files[f'{top}.lpf'].rstrip()}\n{apart}"}
    files |= {f"{top}.cst": plan.files[f"{top}.cst"], f"{top}.sdc": _gowin_clocks(board)}
    return _with_gowins_names(files, top) if board.device.name.startswith("GW2AR") else files


def _gowin_clocks(board: Board) -> str:
    platform: Any = board.new_platform()
    clocks = {
        "oscillator": (
            platform.default_clk_frequency / 1e6,
            f"get_ports {{{platform.default_clk}_0__io}}",
        )
    }
    for name, mhz in board.clocks.items():
        pll = "sync" if name == "core" else name
        clocks[name] = (mhz, f"get_pins {{{pll}_pll/primitive_/CLKOUT}}")
    lines = [f"// {_UNTRIED}"]
    lines += [
        f"create_clock -name {n} -period {1e3 / mhz:.3f} [{at}]" for n, (mhz, at) in clocks.items()
    ]
    if board.sdram:
        lines.append(
            "set_clock_groups -asynchronous -group [get_clocks {core}] -group [get_clocks {sdram}]"
        )
    return "".join(f"{line}\n" for line in lines)


def _with_gowins_names(files: Mapping[str, str], top: str) -> dict[str, str]:
    def port(match: re.Match[str]) -> str:
        return f"{'IO' if match[1] == 'dq' else 'O'}_sdram_{_IN_PACKAGE.get(match[1], match[1])}"

    return {
        **files,
        f"{top}.v": re.sub(r"\bsdram_0__(\w+)__io\b", port, files[f"{top}.v"]),
        f"{top}.cst": re.sub(r'(?m)^.*"sdram_0__.*\n?', "", files[f"{top}.cst"]),
    }


def netlist_files(text: str, top: str, family: Family) -> dict[str, str]:
    """The script that synthesises the Verilog `text`, and what it and our passes make of that."""
    sources, stem = {f"{top}.v": source_lines.stripped(text)}, f"{top}_{family.name}"
    with tools.scratch_folder() as folder:
        yosys.run_yosys(sources, top, family, folder)
        writing = [
            f"read_json {yosys.NETLIST}",
            "opt_clean -purge",
            "write_verilog -noattr mapped.v",
        ]
        yosys.run_script(writing, folder)
        made = [(folder / name).read_text("utf-8") for name in (yosys.NETLIST, "mapped.v")]
    reading, mapping = yosys.commands(sources, top, family)
    script = [
        f"# Run `yosys {stem}.ys` in this folder. It writes {yosys.NETLIST}.",
        f"# {stem}.json and {stem}.v are that netlist after bishop's own passes over it.",
        *reading,
        *mapping,
    ]
    files = {f"{stem}.ys": "".join(f"{line}\n" for line in script), **yosys.RULES}
    return files | {f"{stem}.json": made[0], f"{stem}.v": made[1]}
