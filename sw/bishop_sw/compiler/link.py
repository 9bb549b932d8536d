"""Runs the compiler's stages, and puts their results together in one memory image."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from math import inf, isfinite, prod

import numpy as np

from bishop_hw import isa
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_hw.executable import Executable
from bishop_hw.isa import Engine
from bishop_sw.compiler.activity import ASSUMED_DENSITY, Activity, Tuning, tune
from bishop_sw.compiler.channels import Values
from bishop_sw.compiler.inputs import InputLayout
from bishop_sw.compiler.layers import Attending, Convolution, Layer, Multiplying
from bishop_sw.compiler.limits import Limit, LimitError, check_limits
from bishop_sw.compiler.lower import Network, lower
from bishop_sw.compiler.plan import Plan, make_plan
from bishop_sw.compiler.program import ORIGIN_FIELDS, LayerInfo, Program
from bishop_sw.compiler.schedule import Origin, Scheduler
from bishop_sw.compiler.tensors import Tensor, ceil_div
from bishop_sw.compiler.tiling import Home
from bishop_sw.graph import nodes
from bishop_sw.graph.nodes import Graph

MAX_BATCH = 64
VARIABLES = 1 << 48
"""Tensors lie after the image. Until its size is known, their addresses count from here."""


def compile_graph(
    graph: Graph,
    config: Config,
    values: Values | float = ASSUMED_DENSITY,
    *,
    batch: int = 1,
    threshold: float | None = None,
    tuning: Callable[[list[Layer]], Tuning] | None = None,
) -> Program:
    """Compile for `batch` samples a run, which share one read of the weights where that pays.

    `values` are the nodes' tensors on a few real inputs, as the golden model keeps them. They tune
    speed only, and a density may stand in for them. `threshold` fixes the stratifier's, in spikes;
    0 sends all to the dense core. `tuning` gives each layer its own of these two.
    """
    check_batch(batch)
    if threshold is not None and not (isfinite(threshold) and threshold >= 0):
        raise InputError(f"The stratifier's threshold is {threshold}. Give 0 or more spikes.")
    check_limits(graph, config)
    refusals = []
    # Bits as channels take several times the weights, for which the memory may lack room.
    for spreads in True, False:
        network = lower(graph, config, values if isinstance(values, Mapping) else None, spreads)
        alike = [(values, threshold)] * len(network.layers)
        try:
            return _link(graph, network, config, batch, tuning(network.layers) if tuning else alike)
        except LimitError as refusal:
            refusals.append(refusal)
        if not _spreads(network.inputs.values()):
            break
    raise min(refusals, key=lambda refusal: refusal.limits[0].needed or inf)


def _spreads(inputs: Iterable[InputLayout]) -> bool:
    return any(layout.bits_as_channels for layout in inputs)


def _link(graph: Graph, network: Network, config: Config, batch: int, tuning: Tuning) -> Program:
    activity = tune(network, config, tuning)
    plan = make_plan(network, config, batch)

    input_bytes, addresses = 0, {}
    for tensor in network.inputs:
        addresses[tensor] = VARIABLES + input_bytes
        input_bytes += _size(tensor, plan)
    for tensor, offset in plan.addresses.items():
        if plan.homes[tensor] is Home.MEMORY:
            addresses[tensor] = VARIABLES + input_bytes + offset
    scheduler = Scheduler(plan, graph.steps, addresses)
    for tensor, contents in network.constants.items():
        addresses[tensor] = len(scheduler.constants)
        scheduler.constants += contents
    scheduler.run()

    image, entries = _image(scheduler, config, input_bytes + plan.working_bytes)
    executable = Executable(
        config=config,
        instruction_set=isa.VERSION,
        image=image,
        memory_bytes=len(image) + input_bytes + plan.working_bytes,
        entries=entries,
        input_offset=len(image),
        input_bytes=input_bytes,
        output_offset=len(image) + addresses[network.logits] - VARIABLES,
        output_bytes=sum(_size(tensor, plan) for tensor in network.outputs),
        cycle_limit=_cycle_limit(network, plan),
    )
    numbers = {layer: number for number, layer in enumerate(network.layers)}
    return Program(
        executable=executable,
        graph=graph,
        batch=batch,
        inputs=tuple(network.inputs.values()),
        layers=tuple(_describe(layer, graph, plan, activity[layer]) for layer in numbers),
        origins=np.array([_origin_row(each, numbers[each.layer]) for each in scheduler.origins]),
        places={fired.name: fired.places for layer in network.layers if (fired := layer.fired)},
        estimated_cycles=0,
        readout_places=tuple(tensor.places for tensor in network.readouts),
    )


def check_batch(batch: int) -> None:
    if not 1 <= batch <= MAX_BATCH:
        raise InputError(f"The batch is {batch}. Give a number from 1 to {MAX_BATCH}.")


def with_activity(program: Program, values: Values | float) -> Program:
    """The same instructions, with the layers' activity measured on other `values`."""
    config, known = program.config, values if isinstance(values, Mapping) else None
    network = lower(program.graph, config, known, _spreads(program.inputs))
    activity = tune(network, config, [(values, layer.threshold) for layer in program.layers])
    pairs = zip(program.layers, activity.values(), strict=True)
    layers = tuple(replace(old, **new._asdict()) for old, new in pairs)
    return replace(program, layers=layers, estimated_cycles=0)


def _size(tensor: Tensor, plan: Plan) -> int:
    return plan.batch * tensor.cells * tensor.cell_bytes(plan.context.config)


def _image(
    scheduler: Scheduler, config: Config, variable_bytes: int
) -> tuple[bytes, tuple[int, int, int]]:
    """The constants and then the instructions, and where each engine's begin."""
    queues = scheduler.queues.instructions
    constants = bytes(scheduler.constants)
    sizes = [(len(queues[engine]) + 1) * isa.INSTRUCTION_BYTES[engine] for engine in Engine]
    load, compute, store, end = np.cumsum([len(constants), *sizes]).tolist()
    if (needed := ceil_div(end + variable_bytes, 1024)) > config.memory_kib:
        text = (
            f"The program needs {end + variable_bytes:,} bytes ({len(constants):,} of weights and "
            f"scales, {sum(sizes):,} of instructions, {variable_bytes:,} of tensors), and the "
            f"memory has {config.memory_kib * 1024:,}. Raise memory_kib, or use 4-bit weights, a "
            "smaller batch, fewer steps, or a target with more memory."
        )
        raise LimitError.of(config, [Limit(text, "memory_kib", needed)])

    def relocated(instruction: isa.Instruction) -> isa.Instruction:
        if isinstance(instruction, isa.Move) and instruction.memory_address >= VARIABLES:
            address = instruction.memory_address - VARIABLES + end
            return replace(instruction, memory_address=address)
        return instruction

    code = []
    for engine in Engine:
        try:
            code.append(isa.assemble(engine, [*map(relocated, queues[engine]), isa.End()]))
        except OverflowError as error:
            raise InputError(
                f"The model is beyond the instruction set: {error}. Use a smaller kernel, stride "
                "or input, fewer steps, or larger buffers."
            ) from error
    return constants + b"".join(code), (load, compute, store)


def _cycle_limit(network: Network, plan: Plan) -> int:
    """Far above the time that it takes if every input is a spike and all go to one lane."""
    config = plan.context.config
    worst_word = config.channels * config.rows // max(config.sparse_lanes, 1)
    words = sum(
        layer.output.groups
        * prod(layer.grid)
        * max(layer.output.chunks, layer.sources[0].chunks)
        * layer.sources[0].planes
        * layer.blocks_per_group
        for layer in network.layers
        if isinstance(layer, Convolution)
    )
    return round(4 * plan.batch * words * worst_word + 100 * plan.cycles) + 100_000


def _origin_row(origin: Origin, layer: int) -> list[int]:
    if (view := origin.spikes) is None:
        return [layer] + [0] * (len(ORIGIN_FIELDS) - 1)
    axes = [number for axis in view.tile[1:5] for number in (axis.start, len(axis))]
    return [layer, view.tile.sample, *axes, *view[2:]]


def _describe(layer: Layer, graph: Graph, plan: Plan, activity: Activity) -> LayerInfo:
    node, tiling = graph.by_name.get(layer.name), plan.nests.get(layer)
    adds = 0
    if isinstance(layer, Convolution) and isinstance(node, nodes.Conv):
        adds = node.weight.size * prod(node.shape[1:]) * graph.steps
    elif isinstance(layer, Multiplying) and isinstance(node, nodes.Product):
        terms = len(layer.sources[0].places) // node.heads
        adds = prod(node.shape) * terms * graph.steps
    elif isinstance(layer, Attending) and node:
        adds = 2 * prod(node.shape) * prod(node.shape[1:]) * graph.steps
    outputs = {"stream": layer.stream, "spikes": layer.spikes}
    quarters = 1 << isa.THRESHOLD_FRACTION_BITS
    return LayerInfo(
        name=layer.name,
        kind=type(layer).__name__.lower(),
        spikes=layer.fired.name if layer.fired else None,
        homes={role: plan.homes[tensor].value for role, tensor in outputs.items() if tensor},
        tile=list(tiling.extent[:3]) if tiling else None,
        span=chunks if tiling and (chunks := tiling.extent.chunks) < layer.output.chunks else None,
        dense_adds=adds,
        keys=len(layer.blocks[0]) if isinstance(layer, Multiplying) else None,
        **activity._asdict(),
        threshold=layer.threshold / quarters if isinstance(layer, Convolution) else None,
    )
