"""compare."""

from argparse import Namespace

import bishop
from bishop.cli import options
from bishop.cli.output import Output


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "compare", compare)
    add = parser.add_argument
    add("programs", type=options.path, nargs="+", metavar="PROGRAM", help="the baseline first")
    options.add_data(parser, "--data", "labelled samples", split="test", limit="all")
    options.add_output(parser, "DIR", "folder for the table as CSV, Markdown, LaTeX and a page")
    add("--clock-mhz", type=float, metavar="MHZ", help="for programs with no board (default: 100)")
    add(
        "--family", help="ecp5, gowin or xilinx: the area of each accelerator alone, in this family"
    )
    add("--synthesize", action="store_true", help="take area from Yosys, not from the estimate")
    add("--liberty", type=options.path, metavar="FILE", help="standard cells, to add the energy")
    add("--sram", type=options.path, metavar="DIR", help="Liberty files of SRAM macros")


def compare(args: Namespace, out: Output) -> None:
    """Put programs in one table of accuracy, cycles, area and energy."""
    from bishop.comparing import tables

    names = ("split", "limit", "clock_mhz", "family", "synthesize", "liberty", "sram")
    result = bishop.compare(args.programs, args.data, args.output, **options.given(args, names))
    out.record(**result.to_dict(), files=result.files)
    heading, *rows = tables.cells(result)
    out.table(heading, rows, text=tables.TEXT_COLUMNS)
    out.say(tables.caption(result))
    out.say(f"Wrote {', '.join(file.name for file in result.files)} in {args.output}.")
