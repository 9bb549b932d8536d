"""Whether the parts of a stored program agree. A checksum shows only that they are as written.

These checks protect the host, which takes memory and indexes arrays by these numbers. The
accelerator judges the instructions itself.
"""

from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING

from bishop_hw import isa, layouts
from bishop_hw.isa import Buffer
from bishop_sw.compiler.inputs import InputLayout
from bishop_sw.compiler.limits import WEIGHT_WIDTHS
from bishop_sw.compiler.tensors import ceil_div
from bishop_sw.graph.nodes import Input, Integers, Precision

if TYPE_CHECKING:
    from bishop_sw.compiler.program import Program


def check_consistency(program: "Program", origins: dict[str, Integers]) -> None:
    """Raise `ValueError` with the cause. `origins` has the program's, by column."""
    widths = [replace(Precision(), weight_bits=bits) for bits in WEIGHT_WIDTHS]
    _require(program.graph.precision in widths, "the hardware lacks its widths")
    _check_memory(program)
    _check_input_and_output(program)
    _check_layers(program)
    _check_origins(program, origins)


def _check_memory(program: "Program") -> None:
    executable, limit = program.executable, program.config.memory_kib * 1024
    image, size = len(executable.image), executable.memory_bytes
    _require(size <= limit, f"it claims {size:,} bytes of a memory of {limit:,}")
    _require(all(0 <= entry < image for entry in executable.entries), "an entry is outside it")
    regions = {
        "input": (executable.input_offset, executable.input_bytes),
        "output": (executable.output_offset, executable.output_bytes),
    }
    for name, (start, length) in regions.items():
        _require(image <= start < start + length <= size, f"its {name} is outside its memory")
    timed = 0 < executable.cycle_limit < 1 << 63 and 0 <= program.estimated_cycles < 1 << 63
    _require(timed, "its counts of cycles are out of range")


def _check_input_and_output(program: "Program") -> None:
    graph, config, source = program.graph, program.config, program.graph.nodes[0]
    assert isinstance(source, Input)
    shape = tuple(source.shape) if source.still else (graph.steps, *source.shape)
    if rule := program.preprocessing:
        _require(rule.shape == shape, f"its preprocessing gives {rule.shape}, not {shape}")
    size = program.batch * sum(_packed_bytes(program, source, each) for each in program.inputs)
    _require(size == program.executable.input_bytes, "its input has another size than its graph's")

    for (name, _), places in zip(graph.readouts, program.readout_places, strict=True):
        known = places.shape == (graph.by_name[name].shape.channels,) and places.min() >= 0
        _require(known, f"its places of the readout of {name!r} do not fit")
    cell_bytes = layouts.word_bytes(config, Buffer.STREAM) * config.beats
    cells, rest = divmod(program.output_spans[0].stop, program.batch * cell_bytes)
    fits = not rest and cells * config.channels >= graph.nodes[-1].shape.channels
    _require(fits, "its output has another size than its graph's")


def _packed_bytes(program: "Program", source: Input, layout: InputLayout) -> int:
    config, (channels, *sides) = program.config, source.shape
    _require(source.still or not layout.still, "it lays out events as a picture")
    if layout.pad_value:
        pixels = len(layout.pad_value) == channels and all(0 <= v < 256 for v in layout.pad_value)
        _require(pixels and min(layout.border) >= 0, "its input has an impossible border")
        sides = [side + 2 * border for side, border in zip(sides, layout.border, strict=True)]
    _require(not (layout.still and layout.bits_as_channels), "its input has two layouts at once")
    words = layout.planes(config) * (
        1 if layout.still else ceil_div(program.graph.steps, config.steps)
    )
    words *= ceil_div(layout.channels(channels), config.channels) * prod(sides)
    return words * layouts.word_bytes(config, Buffer.SPIKES)


def _check_layers(program: "Program") -> None:
    nodes, places = program.graph.by_name, program.places
    for name, place in places.items():
        known = name in nodes and place.shape == (nodes[name].shape.channels,)
        _require(known, f"its places of {name!r} fit no node")
    spiking = [layer.spikes for layer in program.layers if layer.spikes is not None]
    for name in [*spiking, *dict(program.graph.aliases).values()]:
        _require(name in places, f"it has no places of {name!r}")
    for layer in program.layers:
        _require(layer.tile is None or len(layer.tile) == 3, f"{layer.name!r} has no such tile")


def _check_origins(program: "Program", origins: dict[str, Integers]) -> None:
    chunks = ceil_div(program.graph.steps, program.config.steps)
    for row in zip(*(column.tolist() for column in origins.values()), strict=True):
        tile = dict(zip(origins, row, strict=True))
        _require(0 <= tile["layer"] < len(program.layers), "an instruction belongs to no layer")
        name = program.layers[tile["layer"]].spikes
        if name is None or not tile["groups"]:
            continue
        _, height, width = program.graph.by_name[name].shape
        _require(
            0 <= tile["sample"] < program.batch
            and 0 <= tile["first_row"] < tile["first_row"] + tile["rows"] <= height
            and 0 <= tile["first_column"] < tile["first_column"] + tile["columns"] <= width
            and 0 <= tile["first_chunk"] < tile["first_chunk"] + tile["chunks"] <= chunks
            and 0 < tile["groups"] * tile["rows"] * tile["columns"] <= 1 << isa.ADDRESS_BITS,
            f"a tile of {name!r} is outside the layer",
        )


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
