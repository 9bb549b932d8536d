"""Where a program's input and output lie in memory, as data."""

from typing import Any

from bishop_hw.registers import IDENTITY
from bishop_sw.compiler import Program
from bishop_sw.compiler.inputs import InputLayout
from bishop_sw.compiler.tensors import ceil_div
from bishop_sw.graph.nodes import Input


def describe(program: Program) -> dict[str, Any]:
    """The contents of program.json. docs/guide/ip-core.md explains each key."""
    executable, config, graph = program.executable, program.config, program.graph
    source, classes = graph.nodes[0], graph.nodes[-1].shape.channels
    assert isinstance(source, Input)
    blocks, offset = [], executable.input_offset
    for layout in program.inputs:
        blocks.append(_block(program, layout, offset))
        offset += program.batch * blocks[-1]["sample_bytes"]
    logits, *spans = program.output_spans
    readouts = [
        {
            "layer": readout.node,
            "offset": executable.output_offset + span.start,
            "sample_bytes": (span.stop - span.start) // program.batch,
            "places": places.tolist(),
            "scale": readout.scale,
        }
        for readout, span, places in zip(graph.readouts, spans, program.readout_places, strict=True)
    ]
    return {
        # A packer that was written for version 1 would lay out such an input wrongly.
        "format_version": 2 if any(layout.bits_as_channels for layout in program.inputs) else 1,
        "identity": IDENTITY,
        "fingerprint": config.fingerprint,
        "config": config.to_dict(),
        "image_bytes": len(executable.image),
        "memory_bytes": executable.memory_bytes,
        "entries": list(executable.entries),
        "cycle_limit": executable.cycle_limit,
        "batch": program.batch,
        "preprocessing": program.preprocessing and program.preprocessing.to_dict(),
        "sample": {"steps": 1 if source.still else graph.steps, **source.shape._asdict()},
        "input": {
            "offset": executable.input_offset,
            "bytes": executable.input_bytes,
            "blocks": blocks,
        },
        "output": {
            "offset": executable.output_offset,
            "bytes": executable.output_bytes,
            "classes": classes,
            "sample_bytes": logits.stop // program.batch,
            "class_bytes": 2 * config.steps,
            "scale": graph.logit_scale,
        },
        **({"readouts": readouts} if readouts else {}),
    }


def _block(program: Program, layout: InputLayout, offset: int) -> dict[str, Any]:
    config, (channels, height, width) = program.config, program.graph.nodes[0].shape
    rows, columns = layout.border
    sizes = {
        "groups": ceil_div(layout.channels(channels), config.channels),
        "planes": layout.planes(config),
        "chunks": 1 if layout.still else ceil_div(program.graph.steps, config.steps),
        "rows": height + 2 * rows,
        "columns": width + 2 * columns,
    }
    cells = sizes["groups"] * sizes["planes"] * sizes["chunks"] * sizes["rows"] * sizes["columns"]
    return {
        "offset": offset,
        "sample_bytes": cells * config.spike_word_bits // 8,
        "steps": 0 if layout.still else program.graph.steps,
        "bits_as_channels": layout.bits_as_channels,
        **sizes,
        "border": [rows, columns],
        "border_values": list(layout.pad_value) or [0] * channels,
    }
