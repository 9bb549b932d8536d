"""asic and energy."""

from argparse import ArgumentParser, Namespace
from typing import Any

import bishop
from bishop.cli import options
from bishop.cli.output import Output
from bishop_hw.file_kinds import Kind


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "asic", asic)
    options.add_target(parser)
    _add_technology(parser)
    options.add_output(parser, "DIR", "folder for the netlist, its hand-off files and report.json")
    add = parser.add_argument
    add("--top", default="accelerator", metavar="UNIT", help=options.UNITS)
    add("--time-limit", type=float, metavar="SECONDS", help="for all steps (default: 2 hours)")

    parser = options.add_command(commands, "energy", energy)
    parser.add_argument("program", type=options.path, metavar="PROGRAM")
    options.add_data(parser, "--data", "inputs to run", split="test", limit="4")
    _add_technology(parser)
    parser.add_argument("--dram-pj-per-byte", type=float, metavar="PJ", help="(default: 160)")
    kept = "also write the result as JSON, for `bishop report`"
    parser.add_argument("-o", "--output", type=options.path, metavar="FILE", help=kept)
    options.writes(parser, output=Kind.ENERGY)


def _add_technology(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--liberty", type=options.path, required=True, metavar="FILE", help="the standard cells")
    add("--sram", type=options.path, metavar="DIR", help="Liberty files of SRAM macros")
    add("--clock-mhz", type=float, metavar="MHZ", help="(default: the fastest that timing allows)")
    add("--no-clock-gates", action="store_true", help="keep enables as multiplexers")


def asic(args: Namespace, out: Output) -> None:
    """Map to a standard-cell library, and report area, clock and power before layout."""
    given = options.given(args, ("liberty", "sram", "top", "clock_mhz", "time_limit"))
    given["clock_gates"] = not args.no_clock_gates
    report = bishop.asic(args.output, **options.target(args), **given)
    out.record(**report.to_dict())
    areas: dict[str, Any] = {**report.units, "total": report}
    rows = [
        (name, *(f"{um2 / 1e6:.3f}" for um2 in (unit.logic_um2, unit.sram_um2, unit.area_um2)))
        for name, unit in areas.items()
    ]
    out.table((report.library, "logic mm2", "SRAM mm2", "all mm2"), rows)
    out.say(f"OpenSTA allows {report.fmax_mhz:g} MHz. {report.critical_path.splitlines()[0]}.")
    out.say(
        f"At {report.clock_mhz:g} MHz it takes about {report.power_mw:,.1f} mW, if "
        f"{report.power_assumes}."
    )
    out.say(
        f"All figures are before layout. The netlist, "
        f"its SDC and a LibreLane configuration are in {args.output}."
    )
    report.check()


def energy(args: Namespace, out: Output) -> None:
    """Estimate the energy of an inference, from toggles in simulation and a cell library."""
    names = ("liberty", "sram", "split", "limit", "clock_mhz", "dram_pj_per_byte")
    given: dict[str, Any] = options.given(args, names) | {"clock_gates": not args.no_clock_gates}
    result = bishop.energy(args.program, args.data, out=args.output, **given)
    facts = result.to_dict()
    out.record(**facts)
    rows = (
        (name, f"{unit['energy_uj']:,.2f}", f"{unit['energy_delay_uj_ms']:,.2f}")
        for name, unit in {**result.units, "total": facts}.items()
    )
    out.table(("estimate", "uJ", "uJ x ms"), rows)
    out.say(", ".join(f"{part} {uj / result.energy_uj:.0%}" for part, uj in result.parts.items()))
    out.say(
        f"A sample takes {result.cycles:,} cycles (RTL simulation), or {result.delay_ms:.3g} ms at "
        f"{result.clock_mhz:g} MHz. The energy is an estimate before layout, for {result.library}, "
        f"with DRAM at {result.dram_pj_per_byte:g} pJ a byte."
    )
