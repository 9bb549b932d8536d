"""Small sound checkpoints, models and programs, and what the product does with each."""

import argparse
import io
import json
from dataclasses import replace
from functools import cache, partial
from math import prod
from pathlib import Path
from random import Random
from typing import Any

import nir
import numpy as np
import safetensors.torch
import torch
from torch import nn

from bishop_hw import Config, isa
from bishop_sw import container
from bishop_sw.checkpoints import import_checkpoint
from bishop_sw.checkpoints.check import Reference
from bishop_sw.checkpoints.nir import write_nir
from bishop_sw.checkpoints.reader import read_checkpoint
from bishop_sw.compiler import Program, compile_graph
from bishop_sw.compiler.listing import listing
from bishop_sw.data import Preprocessing
from bishop_sw.graph import golden, nodes, storage
from bishop_sw.graph.nodes import Affine, Graph, Shape
from bishop_sw.models import (
    LIF,
    MeanSteps,
    MergeSteps,
    Model,
    build,
    load_model,
    make_spec,
    save_model,
)
from bishop_sw.models.inputs import make_preprocessing
from bishop_sw.models.pruning import Pruning
from bishop_sw.models.traced.network import TracedNetwork
from bishop_sw.tracing import capture, without_code
from bishop_sw.training.evaluation import logits_of
from verification.fuzz.mutations import in_bytes, in_hdf5, saved

_MOST_VALUES = 1 << 16  # a sound file may describe more work than the limits of a case allow


def pickled(contents: object, *, zipped: bool) -> bytes:
    torch.save(contents, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return file.getvalue()


def checkpoints() -> list[bytes]:
    weights = {"module.a.weight": torch.ones(2, 3), "module.b.bias": torch.arange(2)}
    wrapped = {"model": weights, "args": argparse.Namespace(T=4), "best": np.float64(0.5)}
    both = [pickled(wrapped, zipped=zipped) for zipped in (True, False)]
    return [*both, safetensors.torch.save(weights)]


@cache
def model() -> Model:
    spec = make_spec("spikformer_cifar", width=4, depth=1, time_steps=2, classes=2, mlp_ratio=1)
    pruning = Pruning(ecp={"block.0.attn.core": (1, 1)}, keep={"block.0": 0.5})
    return Model(build(spec), spec, make_preprocessing(spec, image_size=8), 4, pruning)


def weights() -> list[bytes]:
    """Plain, under torch's hooks, and under some of SpikingJelly's names."""
    plain = model().network.state_dict()
    hooked, library = dict(plain), dict(plain)
    head = hooked.pop("head.weight")
    hooked |= {"head.weight_orig": head, "head.weight_mask": torch.ones_like(head)}
    rpe = hooked.pop("patch_embed.rpe_conv.weight")
    hooked |= {
        "patch_embed.rpe_conv.weight_v": rpe,
        "patch_embed.rpe_conv.weight_g": torch.ones(()),
    }
    library["patch_embed.positional_encoding.conv_bn.block.0.weight"] = rpe
    del library["patch_embed.rpe_conv.weight"]
    fused = [library.pop(f"block.0.attn.{name}_linear.weight") for name in "qkv"]
    library["blocks.0.attn.qkv_conv_bn.0.weight"] = torch.cat(fused)
    return [safetensors.torch.save(each) for each in (plain, hooked, library)]


def shard_indexes() -> list[bytes]:
    return [json.dumps({"weight_map": {f"{name}.weight": name for name in "ab"}}).encode()]


def read_shards(path: Path) -> None:
    for name in "ab":
        safetensors.torch.save_file({f"{name}.weight": torch.ones(2, 2)}, path.with_name(name))
    read_checkpoint(path)


def checks() -> list[bytes]:
    np.savez(file := io.BytesIO(), input=np.ones((2, 3, 8, 8), "f4"), logits=np.eye(2))
    return [file.getvalue()]


def read_check(path: Path) -> None:
    reference = Reference(path)
    if reference.x.size <= _MOST_VALUES:
        reference.compare(model())


def models() -> list[bytes]:
    plain = replace(model(), pruning=Pruning())
    traced = without_code(plain, np.ones((1, *plain.preprocessing.shape), np.uint8))
    return [saved(partial(save_model, each)) for each in (plain, model(), traced)]


@cache
def nir_graphs() -> list[bytes]:
    """Not packed, which keeps it small, and its numbers within reach of a changed byte."""
    rule = Preprocessing(kind="events", channels=2, height=4, width=4, time_steps=2)
    network = nn.Sequential(
        *(MergeSteps(2), nn.Conv2d(2, 2, 3), LIF(2), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(2, 2), MeanSteps(2)),
    )
    traced = capture(Model(network, None, rule), np.ones((1, *rule.shape), np.uint8), raw=False)
    graph = nir.read(io.BytesIO(saved(partial(write_nir, traced, rule, step_seconds=1e-3))))
    return [saved(partial(nir.write, graph=graph, compression=None))]


def spoil_nir(data: bytes, random: Random) -> bytes:
    """The library could hang on a spoilt file, so arrays are changed in the sound one."""
    return in_hdf5(nir_graphs()[0], random) if random.randrange(2) else in_bytes(data, random)


def read_nir(path: Path) -> None:
    _run_model(import_checkpoint(path).model)


def read_weights(path: Path) -> None:
    _run_model(import_checkpoint(path, image_size=8).model)


def read_model(path: Path) -> None:
    _run_model(load_model(path))


def _run_model(model: Model) -> None:
    network = model.network
    if isinstance(network, TracedNetwork):
        size = network.steps * max(prod(layer.shape) for layer in network.plan)
        classes = network.classes
    else:
        assert model.spec is not None
        size, classes = model.spec.time_steps * prod(model.preprocessing.shape), model.spec.classes
    if size <= _MOST_VALUES:
        with torch.no_grad():
            logits = logits_of(model, np.ones((1, *model.preprocessing.shape), np.uint8))
        assert logits.shape == (1, classes)


def graph(still: bool) -> Graph:
    """Every kind of node, in as few as will do."""
    grid, row, one = Shape(2, 2, 2), Shape(2, 1, 2), Shape(2, 1, 1)
    made: list[nodes.Node] = []

    def add(kind: type, name: str, sources: str, shape: Shape = grid, **fields: Any) -> None:
        if "affine" in kind.__annotations__:
            fields["affine"] = Affine(*(np.full(shape.channels, value) for value in (16, 4, 0)))
        made.append(kind(name=name, sources=tuple(sources.split()), shape=shape, **fields))

    window = {"kernel": (1, 2), "stride": (1, 1), "padding": (0, 0)}
    border: dict[str, Any] = {"padding": (1, 1), "pad_value": np.array([7]) if still else None}
    add(nodes.Input, "input", "", Shape(1, 2, 2), still=still)
    add(nodes.Conv, "stem", "input", weight=np.ones((2, 1, 3, 3), int), **border)
    add(nodes.Neuron, "spikes", "stem", decay=1 << 15, threshold=9)
    add(nodes.Gate, "gate", "spikes spikes")
    add(nodes.Attention, "mix", "spikes gate spikes", heads=1, key_threshold=2)
    add(nodes.Add, "sum", "stem mix")
    add(nodes.Uncertainty, "scores", "stem", grid._replace(channels=1))
    add(nodes.Gather, "kept", "sum scores", row._replace(width=3), keep=3)
    add(nodes.MaxPool, "most", "kept", row, **window)
    add(nodes.SumPool, "mean", "most", one, **window)
    add(nodes.Conv, "head", "mean", one, weight=np.ones((2, 2, 1, 1), int), sum_steps=True)
    sizes: dict[str, Any] = {"steps": 2, "precision": nodes.Precision(), "logit_scale": 0.5}
    return Graph(nodes=tuple(made), aliases=(("twin", "spikes"),), **sizes)


def graphs() -> list[bytes]:
    header, arrays = storage.to_arrays(graph(still=True))
    return [saved(lambda path: container.write(path, "graph", 1, header, arrays))]


def read_graph(path: Path) -> None:
    _, header, arrays = container.read(path, "graph")
    _run_graph(storage.from_arrays(header, arrays))


def _run_graph(graph: Graph) -> np.ndarray | None:
    """The input that it ran on, unless the graph is too large."""
    source = graph.nodes[0]
    assert isinstance(source, nodes.Input)
    if graph.steps * sum(prod(node.shape) for node in graph.nodes) > _MOST_VALUES:
        return None
    x = np.ones((1, *source.shape) if source.still else (1, graph.steps, *source.shape), np.uint8)
    assert golden.evaluate(graph, x, keep=True).logits.shape == (1, graph.nodes[-1].shape.channels)
    return x


@cache
def program(still: bool = True) -> Program:
    kind: Any = "image" if still else "events"
    rule = Preprocessing(kind=kind, channels=1, height=2, width=2, time_steps=2)
    return replace(compile_graph(graph(still), Config(), batch=1 + still), preprocessing=rule)


def programs() -> list[bytes]:
    return [saved(program(still).save) for still in (True, False)]


def read_program(path: Path) -> None:
    loaded = Program.load(path)
    executable = loaded.executable
    assert len(executable.image) < executable.memory_bytes <= loaded.config.memory_kib * 1024
    if (x := _run_graph(loaded.graph)) is not None:
        assert len(loaded.pack(x)) == executable.input_bytes
        logits = loaded.unpack(bytes(executable.output_bytes))
        assert logits.shape == (loaded.batch, loaded.graph.nodes[-1].shape.channels)
    listing(loaded)


def instruction_lists() -> list[bytes]:
    """For each engine: its number, and some of its instructions."""
    return [
        bytes([engine]) + isa.assemble(engine, program().instructions(engine)[:2])
        for engine in isa.Engine
    ]


def read_instructions(path: Path) -> None:
    data = path.read_bytes()
    engine = isa.Engine(sum(data[:1]) % len(isa.Engine))
    executable = replace(program().executable, image=data, entries=(1, 1, 1))
    found = replace(program(), executable=executable).instructions(engine)
    assert isa.disassemble(engine, isa.assemble(engine, found), 0) == found
