"""run and selftest."""

from argparse import Namespace
from contextlib import closing
from typing import TYPE_CHECKING, Any

import bishop
from bishop.cli import options
from bishop.cli.output import Output
from bishop_hw.file_kinds import Kind

if TYPE_CHECKING:
    from bishop.api.inference import Result
    from bishop_fpga.driver import Upload
    from bishop_sim.profile import LayerProfile
    from bishop_sw.compiler import Program

_PORT = "the board's serial port, or `sim` for the simulated board"


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "run", run)
    add = parser.add_argument
    add("program", type=options.path, metavar="PROGRAM")
    options.add_data(parser, "inputs", "pictures, recordings, data sets", split="test", limit="all")
    usual = "golden; rtl with --profile; board with --port"
    add("--backend", choices=("golden", "rtl", "soc", "board"), help=f"(default: {usual})")
    add("--port", help=_PORT)
    add("--profile", action="store_true", help="show where each layer's cycles went")
    add("--dump", type=options.path, metavar="FILE.npz", help="save every layer's spikes")
    options.writes(parser, dump=Kind.DUMP)

    parser = options.add_command(commands, "selftest", selftest)
    add = parser.add_argument
    add("program", type=options.path, metavar="PROGRAM", help="compiled for the board")
    add("--port", required=True, help=_PORT)
    add("--whole-memory", action="store_true", help="test every word; takes minutes on SDRAM")


def run(args: Namespace, out: Output) -> None:
    """Classify inputs: by the golden model, in RTL simulation, in a SoC or on a board."""
    from bishop.cli.dump import SpikeDump
    from bishop_fpga import tools
    from bishop_sim.program import board_of

    program = bishop.Program.load(args.program)
    backend = args.backend or ("board" if args.port else "rtl" if args.profile else "golden")
    chosen = options.given(args, ("port", "split", "limit", "profile"))
    results = bishop.run(program, args.inputs, backend=backend, spikes=bool(args.dump), **chosen)
    source = _source(program, backend, args.port)
    out.record(backend=backend, source=source, logit_scale=program.graph.logit_scale)
    out.record(batch=program.batch)

    samples = cycles = 0
    with closing(results), tools.scratch_folder() as folder:
        dump = SpikeDump(folder)
        for result in results:
            if result.upload and not samples:
                _show_upload(result.upload, out)
            _show_result(program, result, out)
            if result.profile and result.total and samples % program.batch == 0:
                _show_profile([*result.profile, result.total], out)
            if result.spikes:
                dump.add(result.spikes)
            samples, cycles = samples + 1, cycles + (result.cycles or 0)
        if args.dump:
            dump.save(args.dump, spikes_from := str(result.spikes_source))
            out.record(dump=args.dump, dump_source=spikes_from)
            out.say(f"Wrote {args.dump}, from the {'RTL' if backend == 'rtl' else 'golden model'}.")

    out.say(f"{samples:,} sample(s), from {source}.")
    if cycles:
        speed = ""
        if backend != "soc" and (board := board_of(program)):
            rate = board.clock_mhz * 1e6 * samples / cycles
            out.record(clock_mhz=board.clock_mhz, samples_per_second=rate)
            speed = f", or {rate:,.1f} samples/s at {board.clock_mhz:g} MHz"
        shared = " A batch's cycles are shared equally by its samples." if program.batch > 1 else ""
        out.say(f"{cycles / samples:,.0f} cycles a sample{speed}.{shared}")


def selftest(args: Namespace, out: Output) -> None:
    """Test a board: its memory, and its answer to a known input."""
    from bishop.api import checks

    program = bishop.Program.load(args.program)
    result = checks.selftest(program, args.port, whole=args.whole_memory)
    source = _source(program, "board", args.port)
    out.record(ok=True, source=source, **vars(result))
    out.say(f"Memory: {result.memory_bytes:,} bytes read back as written, on {source}.")
    _show_upload(result.upload, out)
    out.say(f"Known answer: all {result.compared} logits are right, in {result.cycles:,} cycles.")


def _source(program: "Program", backend: str, port: str | None) -> str:
    from bishop_sim.backends import SIMULATED_PORT

    if backend == "golden":
        return "the golden model"
    if backend == "soc":
        return "RTL simulation of a LiteX SoC with DDR3"
    if backend == "rtl":
        return f"RTL simulation of {program.board or 'the accelerator'}"
    return f"the simulated {program.board}" if port == SIMULATED_PORT else f"the board on {port}"


def _show_upload(upload: "Upload", out: Output) -> None:
    out.record(upload=upload)
    out.say(f"Uploaded {upload.size_bytes:,} bytes in {upload.seconds:.1f} s, apart from cycles.")


def _show_result(program: "Program", result: "Result", out: Output) -> None:
    names = dict(enumerate(program.preprocessing.class_names if program.preprocessing else ()))
    facts: dict[str, Any] = {
        "input": result.input,
        "label": result.label,
        "class": names.get(result.label),
        "expected": result.expected,
        "logits": result.logits,
        "cycles": result.cycles,
        "total": result.total,
        "profile": result.profile,
    }
    out.append("results", {key: value for key, value in facts.items() if value is not None})
    line = f"{result.input}: {result.label}"
    if names.get(result.label, str(result.label)) != str(result.label):
        line += f" ({names[result.label]})"
    if result.expected not in (None, result.label):
        line += f", labelled {result.expected}"
    out.say(line + (f", {result.cycles:,} cycles" if result.cycles else ""))


def _show_profile(layers: "list[LayerProfile]", out: Output) -> None:
    def cells(layer: "LayerProfile") -> list[object]:
        shares = (*layer.busy.values(), *layer.stalls.values())
        distance = layer.roofline_cycles and f"{layer.cycles / layer.roofline_cycles:.2f}x"
        return [
            *(layer.name, layer.cycles),
            *(f"{share / max(layer.cycles, 1):.0%}" for share in shares),
            *(layer.bytes_read, layer.bytes_written, distance or None, layer.bound_by),
        ]

    units, causes = layers[0].busy, [f"{cause} stall" for cause in layers[0].stalls]
    heading = ("layer", "cycles", *units, *causes, "B read", "B written", "roofline", "bound by")
    out.table(heading, map(cells, layers))
