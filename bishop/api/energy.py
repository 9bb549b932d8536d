"""The energy of an inference."""

import json
from typing import Any

from bishop.api.chips import technology
from bishop.api.outputs import AnyPath, as_path, guarded
from bishop.api.programs import AnyProgram, as_program
from bishop_hw.file_kinds import Kind
from bishop_hw.files import atomic_file
from bishop_sim.energy import DRAM_PJ_PER_BYTE, Energy, Meter
from bishop_sim.energy.meter import check_dram_cost
from bishop_sw.data import open_dataset

USUAL_SAMPLES = 4


@guarded(out=Kind.ENERGY)
def energy(
    program: AnyProgram,
    data: Any,
    *,
    liberty: AnyPath,
    sram: AnyPath | None = None,
    split: str | None = None,
    limit: int | None = None,
    clock_mhz: float | None = None,
    dram_pj_per_byte: float = DRAM_PJ_PER_BYTE,
    clock_gates: bool = True,
    out: AnyPath | None = None,
) -> Energy:
    """Estimate a sample's energy on the netlist that `asic` makes, over `limit` samples, or 4.

    `out` is a JSON file for the result, which `report` shows.
    """
    check_dram_cost(dram_pj_per_byte)
    program, cells = as_program(program), technology(liberty, sram, clock_gates)
    limit = max(USUAL_SAMPLES, program.batch) if limit is None else limit
    dataset = open_dataset(data, program.preprocessing, split=split, limit=limit)
    samples = dataset.take(range(len(dataset)))[0]
    result = Meter(program.config, cells, clock_mhz).measure(program, samples, dram_pj_per_byte)
    if out is not None:
        with atomic_file(as_path(out)) as file:
            file.write_text(json.dumps(result.to_dict(), indent=2) + "\n", "utf-8")
    return result
