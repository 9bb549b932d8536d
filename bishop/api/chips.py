"""The accelerator in standard cells. No torch."""

from dataclasses import replace

from bishop.api.hardware import Settings, find_target
from bishop.api.outputs import AnyPath, as_path, guarded
from bishop_fpga.asic import AsicReport, Technology, build_asic
from bishop_fpga.flow.workspace import REPORT, TIME_LIMIT
from bishop_hw.config import Config
from bishop_hw.file_kinds import Kind


@guarded(out={REPORT: Kind.ASIC_REPORT})
def asic(
    out: AnyPath,
    *,
    liberty: AnyPath,
    sram: AnyPath | None = None,
    board: AnyPath | None = None,
    config: Config | AnyPath | None = None,
    settings: Settings | None = None,
    top: str = "accelerator",
    clock_mhz: float | None = None,
    time_limit: float | None = None,
    clock_gates: bool = True,
) -> AsicReport:
    """Map to the cells of `liberty` and the macros in the folder `sram`, and time the result.

    The clock is by default the fastest that it allows. A missed one is a result: see `check`.
    """
    target = find_target(board, config, settings)
    limit = TIME_LIMIT if time_limit is None else time_limit
    return build_asic(
        target.config,
        technology(liberty, sram, clock_gates),
        as_path(out),
        top=top,
        clock_mhz=clock_mhz,
        time_limit=limit,
    )


def technology(liberty: AnyPath, sram: AnyPath | None, clock_gates: bool) -> Technology:
    loaded = Technology.load(as_path(liberty), None if sram is None else as_path(sram))
    return replace(loaded, gates_clocks=clock_gates)
