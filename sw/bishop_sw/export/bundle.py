"""The files of `bishop export`."""

import json
import zlib
from collections.abc import Iterable, Mapping
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bishop_hw.ip.collateral import REGISTERS, c_header
from bishop_hw.registers import Status
from bishop_sw.compiler import Program
from bishop_sw.compiler.tensors import pieces
from bishop_sw.export import pafs
from bishop_sw.export.layout import describe
from bishop_sw.graph import golden


class _Template(Template):
    delimiter = "%%"  # Verilog has its own use for the dollar sign


def export_files(program: Program, samples: NDArray[np.uint8], top: str) -> dict[str, bytes]:
    """By name: the image, its layout, vectors from the golden model, and a bench for `top`."""
    layout, word_bytes = describe(program), program.config.bus_bytes
    runs = [samples[run] for run in pieces(range(len(samples)), program.batch)]
    inputs = b"".join(map(program.pack, runs))
    evaluation = golden.evaluate(program.graph, samples)
    answers = evaluation.logits.astype("<i2").tobytes()
    values = _values(program, layout) | {"top": top, "samples": len(samples)}
    texts = {
        "program.json": json.dumps(layout, indent=2) + "\n",
        "image.hex": _hex_lines(program.executable.image, word_bytes),
        "inputs.hex": _hex_lines(inputs, word_bytes),
        "logits.hex": _hex_lines(answers, 2),
        **{name: _filled(name, values) for name in ("README.md", "program.h", "bench.v")},
    }
    binaries = {
        "image.bin": program.executable.image,
        "samples.bin": samples.tobytes(),
        "inputs.bin": inputs,
        "logits.bin": answers,
    }
    if program.pafs:
        corrected = program.answer(evaluation.logits, evaluation.readouts)
        binaries["pafs_logits.bin"] = (
            (corrected * program.graph.logit_scale).astype("<f4").tobytes()
        )
        head = pafs.head_values(program.pafs, layout["readouts"])
        texts["pafs.h"] = _filled("pafs.h", values | head)
        texts["README.md"] += pafs.README
    return {name: text.encode() for name, text in texts.items()} | binaries


def firmware_files(program: Program, samples: NDArray[np.uint8]) -> dict[str, bytes]:
    """What the C driver needs to run `samples`. No answer is among them."""
    return {
        "bishop.h": c_header().encode(),
        "program.h": _filled("program.h", _values(program, describe(program))).encode(),
        "image.bin": program.executable.image,
        "samples.bin": samples.tobytes(),
    }


def _values(program: Program, layout: Mapping[str, Any]) -> dict[str, object]:
    """What the templates name. All are numbers, so no text of the user's reaches C or Verilog."""
    flat = {key: value for key, value in layout.items() if isinstance(value, int)}
    for part in ("config", "sample", "input", "output"):
        flat |= {f"{part}_{key}": value for key, value in layout[part].items()}
    order = ("offset", "sample_bytes", "steps", "groups", "planes", "chunks")
    blocks = (
        _braces(
            [
                *(block[key] for key in order),
                *block["border"],
                _braces(block["border_values"]),
                int(block["bits_as_channels"]),
            ]
        )
        for block in layout["input"]["blocks"]
    )
    return {
        **flat,
        **dict(zip(("load_entry", "compute_entry", "store_entry"), layout["entries"], strict=True)),
        **{each.name: 4 * each for each in REGISTERS},
        "image_crc": zlib.crc32(program.executable.image),
        "DONE": Status.DONE.value,
        "input_blocks": _braces(blocks),
    }


def _braces(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _filled(name: str, values: Mapping[str, object]) -> str:
    return _Template((files("bishop_sw.export") / name).read_text("utf-8")).substitute(values)


def _hex_lines(data: bytes, word_bytes: int) -> str:
    """A little-endian word on each line, for `$readmemh`."""
    words = np.frombuffer(data, np.uint8).reshape(-1, word_bytes)
    return words[:, ::-1].tobytes().hex("\n", word_bytes) + "\n"
