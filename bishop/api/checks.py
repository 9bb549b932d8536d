"""Checks against the golden model: of the RTL, and of a board."""

import logging
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bishop.api.outputs import AnyPath, as_path, guarded
from bishop.api.programs import AnyProgram, as_program
from bishop.api.samples import first_samples, noise
from bishop_fpga.driver import Upload
from bishop_hw.errors import CheckError, InputError
from bishop_hw.file_kinds import Kind
from bishop_hw.registers import Counter
from bishop_sim import verify as regression
from bishop_sim.backends import OnBoard
from bishop_sim.compare import compare_run
from bishop_sim.verify_unit import UnitVerdict, verify_unit
from bishop_sim.waveform import Cycles, Waveform

logger = logging.getLogger(__name__)

USUAL_SAMPLES = 8
MAX_STALLS = 90
_USUAL_CYCLES = 20_000_000


@dataclass(frozen=True)
class SelfTest:
    memory_bytes: int
    compared: int
    cycles: int
    upload: Upload


@guarded(junit=Kind.JUNIT, waveform=Kind.WAVEFORM)
def verify(
    program: AnyProgram,
    data: Any,
    *,
    split: str | None = None,
    limit: int | None = None,
    junit: AnyPath | None = None,
    waveform: AnyPath | None = None,
    stalls: int = 0,
    flip_weight: bool | str = False,
    top: str = "accelerator",
    layer: str | None = None,
    cycles: Cycles | None = None,
    scope: str | None = None,
) -> regression.Verdict | UnitVerdict:
    """Compare every spike and logit of the RTL with the golden model's, under cocotb.

    Mismatches are a result, not an error. `limit` is 8 by default, and less for a long program or
    a waveform. The memory stalls `stalls` percent of the time. `flip_weight` spoils one weight in
    it, of the layer of that name or else of the first, to show that the check can fail.

    With a unit as `top`, that unit's own bench runs on the operands of `layer`, or of several.
    A `waveform`, .fst or .vcd, keeps to the first and last `cycles` and to the instance `scope`.
    """
    if not waveform and (cycles or scope):
        raise InputError("Cycles and a scope choose part of a waveform. Give --waveform FILE.fst.")
    wave = Waveform(as_path(waveform), cycles or (None, None), scope) if waveform else None
    results = as_path(junit) if junit else None
    if not 0 <= stalls <= MAX_STALLS:
        raise InputError(f"stalls is {stalls}. Give 0 to {MAX_STALLS} percent.")
    stored = as_path(program) if isinstance(program, str | os.PathLike) else None
    program = as_program(program)
    if top != "accelerator":
        if stalls:
            raise InputError("A unit's bench runs with and without stalls. Leave out --stalls.")
        layer = flip_weight if isinstance(flip_weight, str) else layer
        samples = first_samples(program, data, split, 1 if limit is None else limit)
        return verify_unit(
            program,
            top,
            samples,
            layer=layer,
            junit=results,
            waveform=wave,
            flip_weight=bool(flip_weight),
        )
    if layer is not None:
        raise InputError(
            "The whole accelerator runs every layer. Give a unit as --top, or no layer."
        )
    if limit is None:
        runs = 1 if waveform and not cycles else max(_USUAL_CYCLES // program.estimated_cycles, 1)
        limit = max(min(runs * program.batch, USUAL_SAMPLES), program.batch)
    if flip_weight:
        program = regression.flip_weight(program, None if flip_weight is True else flip_weight)
    verdict = regression.verify(
        program,
        first_samples(program, data, split, limit),
        memory=replace(regression.RELOCATED, stalls=stalls),
        junit=results,
        waveform=wave,
        stored=None if flip_weight else stored,
    )
    if not verdict.compared:
        raise CheckError("Nothing was compared. Give at least one sample.")
    if wave and wave.first > (total := sum(verdict.cycles)):
        logger.warning("The runs took %s cycles, so the waveform may be empty.", f"{total:,}")
    return verdict


def selftest(program: AnyProgram, port: str, *, whole: bool = False) -> SelfTest:
    """Test a board's memory, then its logits for a fixed input. A fault raises `CheckError`."""
    program = as_program(program)
    executable, samples = program.executable, noise(program.graph, program.batch)

    with OnBoard(port).connect(program) as driver:
        checked = driver.check_memory(whole)
        upload = driver.load(executable)
        # An answer left by an earlier run must not pass for this one's.
        stale = np.random.RandomState(0).bytes(executable.output_bytes)
        driver.link.write_memory(executable.output_offset, stale)
        outcome = driver.run(program.pack(samples))
    found = compare_run(program, samples, 0, outcome.output, None)
    if found.mismatches:
        outputs = "logits and readouts" if program.graph.readouts else "logits"
        raise CheckError(
            f"{found.mismatches} of the board's {found.compared} {outputs} differ from the golden "
            "model's. Check that the bitstream met timing, and that the program passes "
            "`bishop verify`."
        )
    return SelfTest(checked, found.compared, outcome.counters[Counter.CYCLES], upload)
