"""Checks a program on the whole accelerator under cocotb, against the golden model."""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from bishop_fpga import tools
from bishop_hw import isa
from bishop_hw.errors import CheckError, InputError
from bishop_hw.files import digest
from bishop_hw.isa import Buffer, Engine
from bishop_hw.progress import Progress
from bishop_hw.reprs import one_line
from bishop_sim.cocotb_runner import run_bench
from bishop_sim.compare import Comparison, Mismatch
from bishop_sim.junit import PROGRAM_PROPERTY
from bishop_sim.system.design import MemoryFile, MemorySettings, system_sources
from bishop_sim.waveform import Waveform
from bishop_sw.compiler import Program

RELOCATED = MemorySettings(base=0x8000_0FE0)
"""An awkward base address, so that every check also shows that programs can sit anywhere."""


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """`compared` counts spikes, logits and readouts. `cycles` has an entry for each run."""

    compared: int
    mismatches: int
    first: Mismatch | None
    logits: list[list[int]]
    cycles: list[int]

    __repr__ = one_line


def verify(
    program: Program,
    samples: NDArray[np.uint8],
    *,
    memory: MemorySettings = RELOCATED,
    junit: Path | None = None,
    waveform: Waveform | Path | None = None,
    stored: Path | None = None,
) -> Verdict:
    """Run `samples` one after another, with no reset between them. Raises if a run fails to end.

    `junit` names the program by the digest of its file: `stored`, or else the one that it saves.
    """
    if not len(samples):
        raise CheckError("There are no samples, so nothing was compared. Give at least one.")
    program.pack(samples[:1])
    first_samples = list(range(0, len(samples), program.batch))
    with tools.scratch_folder() as folder:
        program.save(folder / "program")
        np.save(folder / "samples.npy", samples)
        results = folder / "comparisons"
        results.touch()
        arguments = MemoryFile.create(folder, program.executable, memory)
        with Progress(total=len(first_samples), desc="Verifying", unit="run") as bar:
            bench = run_bench(
                system_sources(program.config, "clocked.sv"),
                "clocked",
                "bishop_sim.system.bench",
                parameters={
                    "folder": str(folder),
                    "first_samples": first_samples,
                    "base": memory.base,
                },
                plusargs=[*arguments, f"+monitor={folder / 'monitor'}"],
                results=junit,
                properties={PROGRAM_PROPERTY: digest(stored or folder / "program")},
                waveform=waveform,
                design="clocked.system.accelerator",
                on_poll=lambda: bar.update(results.read_bytes().count(b"\n") - bar.n),
            )
        lines = msgspec.json.Decoder(tuple[Comparison, int]).decode_lines(results.read_bytes())
    runs = [run for run, _ in lines]
    if len(runs) != len(first_samples):
        # Earlier failures may be mere mismatches.
        cause = bench.failures[-1] if bench.failures else "The bench stopped early."
        raise CheckError(f"A run did not get to its end. {cause} See {bench.log}.")
    return Verdict(
        compared=sum(run.compared for run in runs),
        mismatches=sum(run.mismatches for run in runs),
        first=next((run.first for run in runs if run.first), None),
        logits=[logits for run in runs for logits in run.logits],
        cycles=[cycles for _, cycles in lines],
    )


def flip_weight(program: Program, layer: str | None = None) -> Program:
    """A copy whose memory image has the sign bit of one weight flipped, to show that checks fail.

    It is the first of the largest weights of `layer`, by default the first layer, whose input is
    active for any picture that is not black. The golden model keeps the true weight.
    """
    loads = program.instructions(Engine.LOAD)
    config, image = program.config, bytearray(program.executable.image)
    for instruction, number in zip(
        program.instructions(Engine.COMPUTE), program.origins[:, 0], strict=True
    ):
        wanted = layer in (None, program.layers[number].name)
        if not (wanted and isinstance(instruction, isa.Convolve)):
            continue
        row = instruction.scan.weight_block * config.channels
        load = next(
            load
            for load in reversed(loads[: instruction.after[Engine.LOAD]])
            if isinstance(load, isa.Move)
            and (load.buffer, load.buffer_address) == (Buffer.WEIGHTS, row)
        )
        # With 4-bit weights, the sign bit of a byte is that of its upper weight.
        size = load.run_words * config.bus_bytes
        weights = np.frombuffer(image, np.int8, size, load.memory_address)
        image[load.memory_address + int(np.abs(weights.astype(int)).argmax())] ^= 0x80
        return replace(program, executable=replace(program.executable, image=bytes(image)))
    raise InputError(f"No layer named {layer!r} has weights. The program's listing has the names.")
