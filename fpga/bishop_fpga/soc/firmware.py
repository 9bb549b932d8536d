"""Builds firmware.c around a program and its samples."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files

from bishop_fpga import tools
from bishop_fpga.soc.generator import Generated
from bishop_hw.errors import InputError
from bishop_hw.executable import Executable

_FLAGS = (
    *("-march=rv32im", "-mabi=ilp32", "-std=c99", "-O2", "-ffreestanding", "-nostdlib"),
    *("-msmall-data-limit=0", "-Wl,--build-id=none"),
)
_SECTIONS = """SECTIONS {{
  . = {start:#x};
  .text : {{ *(.start) *(.text*) *(.rodata*) }}
  .image : {{ *(.image) }}
}}
"""


def build_firmware(soc: Generated, executable: Executable, inputs: Mapping[str, bytes]) -> bytes:
    """A flat image for the start of the SDRAM. `inputs` are the files that firmware.c includes."""
    compiler = tools.find(tools.RISCV_GCC)
    beside = compiler.command[0].removesuffix("gcc") + "objcopy"
    objcopy = replace(compiler, name="objcopy", command=(beside,))
    defines = [f"-D{name}={address:#x}" for name, address in soc.addresses.items()]
    with tools.scratch_folder() as folder:
        for name, contents in inputs.items():
            (folder / name).write_bytes(contents)
        (folder / "firmware.c").write_bytes((files("bishop_fpga.soc") / "firmware.c").read_bytes())
        (folder / "link.ld").write_text(_SECTIONS.format(start=soc.addresses["MAIN_RAM"]), "utf-8")
        arguments = [*_FLAGS, *defines, "-T", "link.ld", "-o", "firmware.elf", "firmware.c"]
        log = folder / "gcc.log"
        compiler.run(arguments, cwd=folder, log=log)
        objcopy.run(["-O", "binary", "firmware.elf", "firmware.bin"], cwd=folder, log=log)
        firmware = (folder / "firmware.bin").read_bytes()
    needed = len(firmware) - len(executable.image) + executable.memory_bytes
    if needed > soc.memory_bytes:
        raise InputError(
            f"The program and its samples need {needed >> 20} MiB, and the SoC has "
            f"{soc.memory_bytes >> 20}. Use fewer samples, or a smaller model or batch."
        )
    return firmware
