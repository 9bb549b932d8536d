"""The bitstream of a LiteX SoC around the core."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bishop.api.hardware import Settings
from bishop.api.outputs import AnyPath, as_path, expect_ours, guarded
from bishop_fpga.boards import find_board
from bishop_fpga.flow import BitstreamReport
from bishop_fpga.flow.implementation import Effort
from bishop_fpga.flow.workspace import REPORT, TIME_LIMIT
from bishop_fpga.soc import bitstream
from bishop_fpga.soc.firmware import build_firmware
from bishop_fpga.soc.generator import Generated
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_hw.file_kinds import Kind
from bishop_hw.ip.collateral import HEADER, c_header

if TYPE_CHECKING:
    from bishop.api.programs import AnyProgram

logger = logging.getLogger(__name__)

USUAL_SAMPLES = 8
CONFIG_FILE, FIRMWARE_FILE = "config.toml", "firmware.bin"


@guarded(out={REPORT: Kind.FPGA_REPORT})
def soc(
    out: AnyPath,
    *,
    board: AnyPath,
    settings: Settings | None = None,
    program: "AnyProgram | None" = None,
    data: Any = None,
    split: str | None = None,
    limit: int | None = None,
    clock_mhz: float | None = None,
    seed: int = 1,
    seeds: int = 1,
    jobs: int | None = None,
    time_limit: float | None = None,
) -> BitstreamReport:
    """Build a SoC of a VexRiscv, the core and the DDR3 of an ECP5 board.

    The core has the board's config with `settings` on top, or else that of `program`. With a
    program, `out` also gets firmware.bin, which runs it on `limit` samples of `data`, or on noise.
    """
    found = find_board(board)
    expect_ours(as_path(out), "csr.csv", [CONFIG_FILE, FIRMWARE_FILE])
    if program is None and data is not None:
        raise InputError("Data goes into the firmware of a program. Give --program too.")
    if program is not None and settings:
        raise InputError("The core takes the program's config. Leave out --set.")
    config = replace(found.config, memory_kib=Config.memory_kib).with_settings(settings or {})
    if program is not None:
        from bishop.api.programs import as_program
        from bishop.api.samples import given_or_noise
        from bishop_sw.export import firmware_files

        program = as_program(program)
        config, count = program.config, USUAL_SAMPLES if limit is None else limit
        inputs = firmware_files(program, given_or_noise(program, data, split, count))
        executable = program.executable
        if program.pafs:
            logger.warning("The firmware prints the backbone's classes, without the PAFS head.")

    def companions(generated: Generated) -> dict[str, bytes]:
        lines = "".join(f"{name} = {value}\n" for name, value in config.to_dict().items())
        files = {CONFIG_FILE: lines.encode(), HEADER: c_header().encode()}
        if program is not None:
            files[FIRMWARE_FILE] = build_firmware(generated, executable, inputs)
        return files

    seconds = TIME_LIMIT if time_limit is None else time_limit
    effort = Effort(seed=seed, seeds=seeds, jobs=jobs, time_limit=seconds)
    # The board's own serial link, and so its baud rate, has no part in a SoC.
    clocked = replace(
        found,
        clock_mhz=bitstream.CLOCK_MHZ if clock_mhz is None else clock_mhz,
        baud=bitstream.BAUD,
    )
    return bitstream.build_soc(clocked, config, as_path(out), effort, companions)
