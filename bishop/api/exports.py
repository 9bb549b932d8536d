"""A program and its core as plain files."""

from pathlib import Path
from typing import Any

from bishop.api.outputs import AnyPath, as_path, guarded
from bishop.api.programs import AnyProgram, as_program
from bishop.api.samples import given_or_noise
from bishop_hw import verilog
from bishop_hw.errors import InputError
from bishop_hw.file_kinds import Kind
from bishop_hw.files import atomic_folder
from bishop_sw.export import export_files

USUAL_VECTORS, MAX_VECTORS = 2, 1000
_COMMON_NAMES = ("README.md", "bench.v", "program.h")


@guarded(out={"program.json": Kind.EXPORT})
def export(
    program: AnyProgram,
    out: AnyPath,
    *,
    data: Any = None,
    split: str | None = None,
    limit: int | None = None,
    name: str | None = None,
) -> list[Path]:
    """Write the memory image, its layouts, test vectors, a bench, and the IP core that runs it.

    The vectors are `limit` samples of `data`, or else noise. `name` is as in `generate`.
    """
    top, count = verilog.top_name(verilog.IP_CORE, name), USUAL_VECTORS if limit is None else limit
    if not 1 <= count <= MAX_VECTORS:
        raise InputError(f"The limit is {count}. Give 1 to {MAX_VECTORS:,} test vectors.")
    out = as_path(out)
    program = as_program(program)
    samples = given_or_noise(program, data, split, count)
    files = export_files(program, samples, top)
    _spare_other_files(out, files)
    vectors = [file for file in files if file.endswith(".hex")]
    core = verilog.unit_files(program.config, verilog.IP_CORE, name, vectors=vectors)
    files |= {file: text.encode() for file, text in core.items()}
    with atomic_folder(out) as folder:
        for file, contents in files.items():
            (folder / file).write_bytes(contents)
    return [out / file for file in files]


def _spare_other_files(out: Path, files: dict[str, bytes]) -> None:
    """A user's project may well have a README.md or a bench.v. The first line tells ours."""
    for name in filter(lambda name: (out / name).is_file(), _COMMON_NAMES):
        first_line = files[name].partition(b"\n")[0]
        with (out / name).open("rb") as file:
            if file.read(len(first_line)) != first_line:
                raise InputError(
                    f"{out / name} is not from an export, and would be replaced. Export to a "
                    "folder of its own."
                )
