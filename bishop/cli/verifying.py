"""verify."""

import logging
import os
import re
import shlex
from argparse import ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import bishop
from bishop.cli import options
from bishop.cli.output import Output
from bishop_hw.errors import CheckError
from bishop_hw.file_kinds import Kind

if TYPE_CHECKING:
    from bishop_sim.compare import Mismatch

logger = logging.getLogger(__name__)

_BENCHES = "dense, sparse, attention, stratifier, selector, scanner or generator"


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "verify", verify)
    add = parser.add_argument
    add("program", type=options.path, metavar="PROGRAM")
    options.add_data(parser, "--data", "the inputs", split="test", limit="8; fewer if slow")
    add("--top", default="accelerator", metavar="UNIT", help=f"check one unit alone: {_BENCHES}")
    add("--layer", help="with --top, the layer whose operands the unit gets (default: up to 6)")
    add(
        "--junit",
        type=options.path,
        metavar="FILE",
        help="(default: PROGRAM.junit.xml, or PROGRAM.UNIT.xml)",
    )
    add("--waveform", type=options.path, metavar="FILE.fst", help="record signals; .vcd works too")
    add("--cycles", type=_cycles, metavar="FROM:TO", help="record only these cycles")
    add("--scope", metavar="INSTANCE", help="record only this instance, such as dense")
    options.writes(parser, junit=Kind.JUNIT, waveform=Kind.WAVEFORM)
    add("--stalls", type=int, default=0, metavar="PERCENT", help="stall the memory at random")
    flip = "flip a weight's sign bit in the simulated memory, to see the check fail"
    add("--flip-weight", nargs="?", const=True, default=False, metavar="LAYER", help=flip)


def _cycles(text: str) -> tuple[int | None, int | None]:
    """Either end may be left out, and digits may be grouped as the commands print them."""
    ends = re.fullmatch(r"([0-9]{0,18}):([0-9]{0,18})", re.sub(r"[,_\s]", "", text))
    if not ends:
        raise ArgumentTypeError(f"{text!r} is not FROM:TO, such as 1000:3000")
    first, last = (int(end) if end else None for end in ends.groups())
    return first, last


def verify(args: Namespace, out: Output) -> None:
    """Check every spike and logit of the RTL against the golden model, under cocotb."""
    from bishop_sim.verify_unit import UnitVerdict

    junit = args.junit or _usual_junit(args.program, args.top)
    names = (
        "split",
        "limit",
        "top",
        "layer",
        "waveform",
        "cycles",
        "scope",
        "stalls",
        "flip_weight",
    )
    verdict = bishop.verify(args.program, args.data, junit=junit, **options.given(args, names))
    out.record(**vars(verdict), junit=junit, waveform=args.waveform)
    if isinstance(verdict, UnitVerdict):
        out.record(mismatches=verdict.mismatches)
        out.say(
            f"{verdict.mismatches} of {verdict.tests} tests of the {verdict.unit} unit failed, in "
            f"RTL simulation, on a corner of {', '.join(verdict.layers)}."
        )
        fault = next(iter(verdict.failures), None)
    else:
        out.record(samples=len(verdict.logits))
        out.say(
            f"{verdict.mismatches:,} mismatches in {verdict.compared:,} spikes and logits of "
            f"{len(verdict.logits)} sample(s), in RTL simulation."
        )
        first = verdict.first
        fault = f"{first}{_offer_window(args, first, len(verdict.logits), out)}" if first else None
    out.say(f"Wrote {junit}" + (f" and {args.waveform}." if args.waveform else "."))
    if fault:
        raise CheckError(fault)
    if args.flip_weight:
        logger.warning("The flipped weight changed no spike. Try another layer or more samples.")


def _offer_window(args: Namespace, mismatch: "Mismatch", samples: int, out: Output) -> str:
    """The command that makes the same run again, and records the cycles around the mismatch."""
    from bishop_sim.waveform import window_around

    if mismatch.cycle is None:
        return ""
    first, last = window_around(mismatch.cycle)
    command = ["bishop", "verify", args.program, "--data", args.data]
    command += ["--split", args.split] if args.split else []
    command += ["--stalls", args.stalls] if args.stalls else []
    command += ["--flip-weight"] if args.flip_weight else []
    command += [args.flip_weight] if isinstance(args.flip_weight, str) else []
    command += ["--limit", samples]  # a lower one takes other samples from folders of classes
    command += ["--waveform", "mismatch.fst", "--cycles", f"{first}:{last}"]
    out.record(window=[first, last])
    return f"\nThat was in cycle {mismatch.cycle}. To see it: {shlex.join(map(str, command))}"


def _usual_junit(program: Path, top: str) -> Path:
    """Beside the program, or in the cache if that folder is read-only."""
    from bishop_fpga import tools

    folder = program.parent if os.access(program.parent, os.W_OK) else tools.cache_folder("reports")
    # `report` takes every .junit.xml for a check of the whole accelerator.
    return (
        folder / f"{program.name}.{top if top != 'accelerator' and top.isalpha() else 'junit'}.xml"
    )
