"""doctor, boards, generate, synth, soc and flash. Only a SoC with a program imports torch."""

import shlex
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bishop
from bishop.cli import options
from bishop.cli.output import Output
from bishop_hw.errors import CheckError

if TYPE_CHECKING:
    from bishop_fpga.flow import SynthesisReport

_ROUTING = ("seed", "seeds", "jobs", "clock_mhz", "time_limit")
_AREA = {"luts": "LUTs", "ffs": "flip-flops", "brams": "block RAMs", "dsps": "DSPs"}


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "generate", generate)
    options.add_target(parser)
    options.add_output(parser, "DIR", "folder for the Verilog")
    parser.add_argument(
        "--top", default="accelerator", metavar="UNIT", help=f"{options.UNITS}, board"
    )
    parser.add_argument("--name", help=options.NAME)
    parser.add_argument("--vendor", help="xilinx, to use its cells (default: portable Verilog)")
    add = parser.add_argument
    add("--axi-bits", type=int, metavar="N", help="32, 64, 128 or 256 (default: bus_bits)")
    add("--source-lines", action="store_true", help="mark each part with its line of Python")
    add("--netlist", metavar="FAMILY", help="also write our Yosys script and the mapped netlist")

    parser = options.add_command(commands, "synth", synth)
    options.add_target(parser)
    options.add_output(parser, "DIR", "folder for the bitstream, the logs and report.json")
    add = parser.add_argument
    add("--family", help="xilinx, ecp5, gowin or ice40; stop after synthesis")
    add("--top", default="accelerator", metavar="UNIT", help=f"{options.UNITS}; units not routed")
    add("--force", action="store_true", help="go on though the estimate says that it does not fit")
    add("--no-alu", action="store_true", help="on Gowin, add in LUTs and not in ALU cells")
    _add_routing(parser, clock="the board's")

    parser = options.add_command(commands, "soc", soc)
    add = parser.add_argument
    add("--board", required=True, metavar="NAME_OR_TOML", help="an ECP5 board with DDR3")
    options.add_settings(parser)
    options.add_output(parser, "DIR", "folder for the bitstream, the headers and report.json")
    add("--program", type=options.path, help="size the core for it, and build its firmware")
    options.add_data(
        parser, "--data", "the firmware's samples", split="test", limit="8", required=False
    )
    _add_routing(parser, clock="75")

    add = options.add_command(commands, "flash", flash).add_argument
    add("bitstream", type=options.path, metavar="BITSTREAM", help="or the folder that synth wrote")
    add("--board", metavar="NAME_OR_TOML", help="(default: the one in the folder's report)")
    add("--cable", help="openFPGALoader's name for the cable, if it is not the board's usual one")
    add("--persistent", action="store_true", help="write the flash, not only the FPGA")
    add("--dry-run", action="store_true", help="print the command, and do not run it")

    options.add_command(commands, "boards", boards)

    parser = options.add_command(commands, "doctor", doctor)
    parser.add_argument("--install", action="store_true", help="get what is missing, without root")


def _add_routing(parser: options.Options, clock: str) -> None:
    add = parser.add_argument
    add("--seed", type=int, default=1, metavar="N", help="of placement (default: 1)")
    add("--seeds", type=int, metavar="N", help="how many to try from --seed on; the best is kept")
    add("--jobs", type=int, metavar="N", help="seeds routed at once (default: one for each core)")
    add("--clock-mhz", type=float, metavar="MHZ", help=f"core clock (default: {clock})")
    add("--time-limit", type=float, metavar="SECONDS", help="for all steps (default: 2 hours)")


def doctor(args: Namespace, out: Output) -> None:
    """Check, or install, the tools."""
    from bishop_fpga import tools

    diagnosis = tools.doctor(args.install)
    out.record(**diagnosis.to_dict())
    rows = [
        (
            tool.name,
            tool.version or "missing" + ", optional" * tool.optional,
            tool.origin,
            tool.path,
        )
        for tool in diagnosis.tools
    ]
    out.table(("tool", "version", "from", "where"), rows, text=4)
    for tool in diagnosis.tools:
        if tool.optional and tool.problem:
            out.say(tool.problem)
    if not diagnosis.ok:
        needed = (tool for tool in diagnosis.tools if not tool.optional)
        raise CheckError("\n".join(tool.problem for tool in needed if tool.problem))


def boards(args: Namespace, out: Output) -> None:
    """List the boards."""
    from bishop_fpga.boards import BOARDS

    listed = [
        {
            "name": board.name,
            "fpga": board.device.name,
            "memory": "SDRAM" if board.sdram else "block RAM",
            "memory_kib": board.config.memory_kib,
            "clock_mhz": board.clock_mhz,
            "adds_per_cycle": board.config.adds_per_cycle,
            "routed": board.device.routable,
            "config": board.config.to_dict(),
        }
        for board in BOARDS.values()
    ]
    out.record(boards=listed)
    heading = ("board", "FPGA", "memory", "KiB", "MHz", "adds a cycle")
    out.table(heading, (list(board.values())[: len(heading)] for board in listed), text=3)
    unrouted = ", ".join(name for name, board in BOARDS.items() if not board.device.routable)
    out.say(f"Not routed: {unrouted}. `bishop generate --top board` writes it for Vivado.")
    out.say("None has been tried on a physical board.")


def generate(args: Namespace, out: Output) -> None:
    """Write the Verilog of the accelerator, of one unit, or of a board's whole design."""
    from bishop_fpga.boards import find_board
    from bishop_hw.verilog import top_name

    unit = options.given(args, ("top", "name", "vendor", "axi_bits", "source_lines", "netlist"))
    files = bishop.generate(args.output, **options.target(args), **unit)
    top = top_name(args.top, args.name)
    out.record(verilog=[file for file in files if file.name == f"{top}.v"], top=top, files=files)
    out.say(f"Wrote {', '.join(map(str, files))}. The top module is {top}.")
    if args.top == "board" and not find_board(args.board).device.routable:
        out.say("No open tool routes this part, so the design has not been routed.")


def synth(args: Namespace, out: Output) -> None:
    """Synthesise, place and route, and write a bitstream.

    With --config or --family, stop after synthesis.
    """
    flow = options.given(args, ("family", "top", "force", *_ROUTING))
    flow["alu_cells"] = not args.no_alu
    report = bishop.synthesize(args.output, **options.target(args), **flow)
    _show_build(report, args, out)
    if "clocks" in vars(report):
        if report.cells.get("ALU"):
            out.say("Apicula's issue 514 reports wrong sums in ALU cells. --no-alu avoids them.")
    elif args.config and not args.family:
        out.say("Stopped after synthesis: routing needs a board's pins and clocks. Give --board.")
    elif not args.family and report.family == "xilinx":
        out.say("Stopped after synthesis of the accelerator: no open tool routes this part.")
        out.say("`bishop generate --top board` writes the whole design for Vivado.")


def soc(args: Namespace, out: Output) -> None:
    """Build the bitstream of a LiteX SoC: a RISC-V CPU, the core and a board's DDR3."""
    chosen = options.given(args, ("board", "program", "data", "split", "limit", *_ROUTING))
    _show_build(bishop.soc(args.output, settings=dict(args.set), **chosen), args, out)
    if args.program:
        firmware = shlex.quote(str(args.output / "firmware.bin"))
        out.say(f"Then send the firmware to its BIOS: litex_term PORT --kernel {firmware}")
    else:
        out.say(f"Compile programs for it with --config {args.output / 'config.toml'}.")


def _show_build(report: "SynthesisReport", args: Namespace, out: Output) -> None:
    from bishop_fpga.flow import BitstreamReport

    facts = report.to_dict()
    out.record(**facts)
    show_area(out, f"{report.family} synthesis", {**facts["units"], "total": facts})
    if report.carry_only_luts is not None:
        out.say(f"Of the LUTs, {report.paired_luts:,} each hold two small functions.")
        out.say(f"Carry chains occupy {report.carry_only_luts:,} more LUT sites, with no logic.")
    if report.longest_path:
        out.say(report.longest_path.describe())
    out.say(f"The report and the logs are in {args.output}.")
    if isinstance(report, BitstreamReport):
        if len(report.seeds) > 1:
            rows = ((each.seed, each.fmax_mhz, str(each.timing_met)) for each in report.seeds)
            out.table(("seed", "MHz", "all clocks met"), rows, text=0)
        report.check()
        out.say(f"From routing, with seed {report.seed}: {report.critical_path}")
        out.say(how_to_load(facts["bitstream"], args.board))


def flash(args: Namespace, out: Output) -> None:
    """Load a bitstream into a board with openFPGALoader, or print the command."""
    from bishop_fpga import flash
    from bishop_fpga.boards import find_board

    named = None if args.board is None else find_board(args.board)
    bitstream, board = flash.find_bitstream(args.bitstream, named)
    board = board.on_cable(args.cable) if args.cable else board
    command = flash.command(board, bitstream, persistent=args.persistent)
    out.say(shlex.join(command))
    if not args.dry_run:
        flash.flash(board, bitstream, persistent=args.persistent)
        is_soc = bitstream.with_name("csr.csv").exists()
        out.say(f"Loaded. Check the board with `{'litex_term' if is_soc else 'bishop selftest'}`.")
    out.record(board=board.name, command=command, flashed=not args.dry_run)


def show_area(out: Output, title: str, areas: Mapping[str, Mapping[str, Any] | None]) -> None:
    rows = ([unit, *(area[key] for key in _AREA)] for unit, area in areas.items() if area)
    out.table((title, *_AREA.values()), rows)


def describe_area(report: Mapping[str, Any]) -> str:
    return ", ".join(f"{report[key]:,} {name}" for key, name in _AREA.items())


def how_to_load(bitstream: str, board_name: str) -> str:
    from bishop_fpga import flash
    from bishop_fpga.boards import find_board

    board = flash.Destination.of(find_board(board_name))
    if not board.programmer:
        return f"The bitstream is {bitstream}."
    command = shlex.join(flash.command(board, Path(bitstream)))
    return f"Load the bitstream with `bishop flash`, or with: {command}"
