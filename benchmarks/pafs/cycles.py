"""What the readouts cost: the same graph on the same config, with them and without."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

import bishop
from bishop_hw import PRESETS
from bishop_hw.files import atomic_file
from bishop_sim.backends import Rtl
from bishop_sim.estimate import Memory, estimate_cycles
from bishop_sw.compiler import compile_graph
from bishop_sw.graph import golden
from bishop_sw.methods.pafs import features
from bishop_sw.quantize import quantize


def simulated(robust: Path, data: Path) -> list[int]:
    """RTL cycles for the first test sample on `small`. Every output must be the golden model's."""
    file = robust.with_suffix(".json")
    if not file.exists():
        graph, x = bishop.load_model(robust).pafs.graph, np.load(data)["x_test"][:1]
        cycles = []
        for each in (replace(graph, readouts=()), graph):
            wanted = golden.evaluate(each, x, keep=True)
            program = compile_graph(each, PRESETS["small"], wanted.tensors)
            (run,) = Rtl().checked(program, x)
            cycles.append(run.total.cycles)
        with atomic_file(file) as scratch:
            scratch.write_text(json.dumps(cycles))
    return json.loads(file.read_text())


def estimated(family: str, configs: list[str]) -> dict[str, list[float]]:
    """The same for an untrained network of the authors' size, at the estimate's usual density."""
    made = bishop.workload(f"{family}_dvs", samples=1)
    layers = features.choose_layers(features.event_backbone(made.model), None)
    graph = quantize(made.model, made.inputs, draft=True, watched=layers)
    return {
        name: [
            sum(estimate_cycles(compile_graph(each, config), Memory.of(config, None)).layers)
            for each in (replace(graph, readouts=()), graph)
        ]
        for name, config in PRESETS.items()
        if name in configs
    }
