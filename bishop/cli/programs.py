"""compile, list and export."""

from argparse import Namespace
from typing import TYPE_CHECKING

import bishop
from bishop.cli import options, pruning
from bishop.cli.output import Output
from bishop_hw.file_kinds import Kind
from bishop_hw.files import atomic_file

if TYPE_CHECKING:
    from bishop_sw.quantize import LayerRow


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "compile", compile_)
    add = parser.add_argument
    add("model", type=options.path, metavar="MODEL", help="a model file or a checkpoint")
    options.add_target(parser)
    usual = "64; fewer if they are large"
    options.add_data(parser, "--calibrate", "typical inputs", split="train", limit=usual)
    options.add_output(parser, "PROGRAM", "the program file to write")
    add("--weight-bits", type=int, choices=(4, 8), help="(default: as trained, or else 8)")
    add("--batch", type=int, default=1, metavar="N", help="samples that share a run (default: 1)")
    add("--threshold", type=float, metavar="SPIKES", help="the stratifier's; 0 is all dense")
    add("--no-baseline", action="store_true", help="leave the float model out of the program")
    add("--layers", action="store_true", help="compare each layer with the float model's")
    add("--listing", type=options.path, metavar="FILE", help="also write the program as text")
    options.writes(parser, listing=Kind.LISTING)
    pruning.add_settings(parser)

    parser = options.add_command(commands, "list", list_)
    parser.add_argument("program", type=options.path, metavar="PROGRAM")

    parser = options.add_command(commands, "export", export)
    parser.add_argument("program", type=options.path, metavar="PROGRAM")
    options.add_output(parser, "DIR", "folder for the files")
    meaning = "inputs for the test vectors (default: noise)"
    options.add_data(parser, "--data", meaning, split="test", limit="2", required=False)
    parser.add_argument("--name", help=options.NAME)


def compile_(args: Namespace, out: Output) -> None:
    """Quantize a model, and compile it for a target."""
    from bishop.api.programs import with_baseline
    from bishop_sw.compiler.listing import listing

    unpruned = bishop.load_model(args.model)
    model = bishop.prune(unpruned, **pruning.settings(args)).model
    names = ("calibrate", "split", "limit", "weight_bits", "batch", "threshold")
    chosen = options.target(args) | options.given(args, names)
    program = bishop.compile(model, baseline=False, **chosen)
    program = program if args.no_baseline else with_baseline(program, unpruned)
    program.save(args.output)
    if args.listing:
        with atomic_file(args.listing) as scratch:
            scratch.write_text(listing(program), encoding="utf-8")
    if args.layers:
        rows = bishop.layer_table(model, program, args.calibrate, split=args.split)
        out.record(layers=rows)
        _show_layers(rows, out)

    bits, memory_bytes = program.graph.precision.weight_bits, program.executable.memory_bytes
    out.record(
        program=args.output,
        board=program.board,
        config=program.config.to_dict(),
        weight_bits=bits,
        batch=program.batch,
        pruning=model.pruning.to_dict(),
        memory_bytes=memory_bytes,
        estimated_cycles=program.estimated_cycles,
        agreement=program.agreement,
        listing=args.listing,
    )
    pruning.show(model.pruning, out)
    out.say(str(program.agreement))
    out.say(
        f"Wrote {args.output}: {len(program.layers)} layers, {bits}-bit weights, {memory_bytes:,} "
        f"bytes of memory. A run takes an estimated {program.estimated_cycles:,} cycles."
    )


def list_(args: Namespace, out: Output) -> None:
    """Show a program's memory map, layers and instructions."""
    from bishop_sw.compiler.listing import listing

    program = bishop.Program.load(args.program)
    text = listing(program)
    out.record(layers=program.layers, listing=text)
    out.say(text.rstrip())


def export(args: Namespace, out: Output) -> None:
    """Write a program, test vectors, a bench and the IP core, for use with no Python."""
    given = options.given(args, ("data", "split", "limit", "name"))
    files = bishop.export(args.program, args.output, **given)
    out.record(files=files, verilog=[file for file in files if file.suffix == ".v"])
    out.say(f"Wrote {len(files)} files. {args.output / 'README.md'} says how to use them.")


def _show_layers(rows: "list[LayerRow]", out: Output) -> None:
    def cells(row: "LayerRow") -> list[object]:
        shares = (row.float_rate, row.integer_rate, row.agreement, row.own_agreement)
        return [
            row.name,
            row.kind,
            "{:.3g}..{:.3g}".format(*row.float_range),
            "{}..{}".format(*row.integer_range),
            row.saturations,
            *(None if share is None else f"{share:.2%}" for share in shares),
        ]

    heading = ("layer", "kind", "float range", "integer range", "saturations")
    shares = ("float rate", "integer rate", "agreement", "own agreement")
    out.table((*heading, *shares), map(cells, rows), text=2)
