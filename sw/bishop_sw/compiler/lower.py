"""From the integer graph to layers.

An add or a neuron joins the layer that makes its input wherever it can. What the hardware has no
unit for is spelled with the units that it has: an OR-pool is a depthwise sum with a threshold of
one, a gate is a sum with a threshold of two, and spikes reach the stream through identity weights.
"""

from collections import Counter
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from bishop_hw import layouts, numbers
from bishop_hw.config import Config
from bishop_hw.isa import Buffer, Fold
from bishop_sw.compiler.builder import LayerBuilder, neuron_settings
from bishop_sw.compiler.channels import Values, product_blocks
from bishop_sw.compiler.inputs import InputLayout
from bishop_sw.compiler.layers import (
    Attending,
    Convolution,
    Firing,
    Gathering,
    Layer,
    Multiplying,
    Pooled,
    Pooling,
    Scoring,
    Stepping,
    Window,
)
from bishop_sw.compiler.limits import attention_spans, held_chunks
from bishop_sw.compiler.slicing import can_pool
from bishop_sw.compiler.tensors import Tensor
from bishop_sw.graph import nodes
from bishop_sw.graph.check import number_bounds
from bishop_sw.graph.nodes import Affine, Graph, Node

POOLER_WINDOWS = [Window((side,) * 2, (2, 2), (pad,) * 2) for side, pad in ((2, 0), (3, 0), (3, 1))]


@dataclass(frozen=True)
class Network:
    layers: list[Layer]
    inputs: dict[Tensor, InputLayout]
    logits: Tensor
    readouts: list[Tensor]
    constants: dict[Tensor, bytes]

    @property
    def outputs(self) -> list[Tensor]:
        return [self.logits, *self.readouts]


def lower(graph: Graph, config: Config, values: Values | None, spreads: bool = True) -> Network:
    """It `spreads` the bits of event counts over channels, where that is quicker."""
    return _Lowering(graph, config, values, spreads).run()


class _Lowering(LayerBuilder):
    def __init__(self, graph: Graph, config: Config, values: Values | None, spreads: bool) -> None:
        super().__init__(graph, config, values, spreads)
        self.readers = Counter(source for node in graph.nodes for source in node.sources)
        self.readers.update(name for name, _ in graph.readouts)
        self.constants: dict[Tensor, bytes] = {}

    def run(self) -> Network:
        sums: dict[int, Tensor] = {}
        for node in self.graph.nodes[1:]:
            self.lower(node)
            # At once, while the node's values may still be on the chip.
            for index, readout in enumerate(self.graph.readouts):
                if readout.node == node.name:
                    sums[index] = self.read_out(node)
        logits, readouts = self.streams[node.name], [sums[index] for index in sorted(sums)]
        read = {tensor for layer in self.layers for tensor in layer.inputs} | {logits, *readouts}
        for layer in self.layers:
            if layer.stream not in read:
                layer.stream = None
        inputs = {tensor: key for key, tensor in self.inputs.items()}
        return Network(self.layers, inputs, logits, readouts, self.constants)

    def lower(self, node: Node) -> None:
        source = node.sources[0]
        match node:
            case nodes.Conv():
                self.streams[node.name] = self.lower_conv(node).output
            case nodes.MaxPool() if self.graph.bounds[source] == (0, 1):
                self.lower_spike_pool(node)
            case nodes.MaxPool():
                self.streams[node.name] = self.lower_max_pool(node).output
            case nodes.SumPool():
                window = Window(node.kernel, node.stride, node.padding)
                layer = self.pool(node, self.as_stream(source), window, affine=node.affine)
                self.streams[node.name] = layer.output
            case nodes.Add():
                self.lower_add(node)
            case nodes.Neuron() if node.varied is not None:
                self.lower_varied(node)
            case nodes.Neuron():
                stream = self.as_stream(source)
                host = self.maker(stream)
                host = host if self.can_fire(host, node) else self.pool(node, stream)
                self.fire(node, host, node.threshold, node.decay, node.reset, node.subtractive)
            case nodes.Leak() | nodes.StepScale():
                self.streams[node.name] = self.lower_stepping(node).output
            case nodes.Attention():
                self.streams[node.name] = self.lower_attention(node).output
            case nodes.Product():
                self.streams[node.name] = self.lower_product(node).output
            case nodes.Gate():
                self.lower_gate(node)
            case nodes.Uncertainty():
                self.streams[node.name] = self.lower_uncertainty(node).output
            case nodes.Gather():
                self.streams[node.name] = self.lower_gather(node).output

    def can_fire(self, host: Layer, node: nodes.Neuron) -> bool:
        """Layers that take all tokens at once cannot keep membranes across a cut in time."""
        if host.spikes or isinstance(host, Stepping):
            return False
        if isinstance(host, Multiplying) or (isinstance(host, Attending) and host.sum_steps):
            return host.output.chunks == 1
        if not (node.decay or node.reset):
            return True
        source, output = host.sources[0], host.output
        cells, kept = (each.chunks * each.height * each.width for each in (source, output))
        if isinstance(host, Attending):
            spikes = 4 * cells * host.slices
            stream = cells * host.slices * bool(host.residual or not self.read_once(output))
        elif isinstance(host, Gathering):
            spikes, stream = kept, cells + kept
        else:
            return True
        return (
            output.chunks < host.spans.stop
            and spikes <= layouts.capacity(self.config, Buffer.SPIKES)
            and stream <= layouts.capacity(self.config, Buffer.STREAM)
        )

    def lower_conv(self, node: nodes.Conv) -> Layer:
        window = Window((node.weight.shape[2], node.weight.shape[3]), node.stride, node.padding)
        weight, first = node.weight, self.graph.nodes[0]
        if node.pad_value is not None or (node.sources[0] == first.name and not node.drop_bits):
            layout = self.input_layout(node)
            source = self.input(layout)
            window = window._replace(padding=(0, 0)) if layout.pad_value else window
            if layout.bits_as_channels:
                worths = 1 << np.arange(layouts.INPUT_BITS)
                weight = np.concatenate(np.multiply.outer(worths, weight), 1)
        else:
            source = self.as_planes(node.sources[0], node.drop_bits)
        layer = self.convolve(node, source, weight, node.groups, window, node.affine)
        if node.sum_steps:
            layer.fold = Fold.SUM
        if node.sum_steps and not self.is_computed_with(node):
            layer.stream = replace(layer.output, chunks=1)
        return layer

    def is_computed_with(self, node: Node) -> bool:
        """Logits, and the scores that rank tokens, need only one chunk of time."""
        return any(
            node.name in reader.sources[: 1 if isinstance(reader, nodes.Gather) else None]
            for reader in self.graph.nodes
        )

    def lower_varied(self, node: nodes.Neuron) -> None:
        """A copy of each group for each kind of neuron in it, and then each channel's own copy."""
        source, size = self.as_stream(node.sources[0]), self.config.channels
        group, lane = np.divmod(source.places, size)
        rows = [tuple(row) for row in node.kinds.tolist()]
        found: list[list[tuple[int, ...]]] = [[] for _ in range(source.groups)]
        for index, row in dict.fromkeys(zip(group.tolist(), rows, strict=True)):
            found[index].append(row)
        copy = np.array([found[index].index(row) for index, row in zip(group, rows, strict=True)])
        copies = max(map(len, found))
        kinds = [
            neuron_settings(threshold, decay, reset, node.subtractive)
            for each in found
            for decay, threshold, reset in each + [(0, 1, 0)] * (copies - len(each))
        ]
        apart = replace(
            self.tensor(node, Buffer.SPIKES),
            groups=len(kinds),
            places=(group * copies + copy) * size + lane,
        )
        firing = Firing(
            name=f"{node.name} (by kind)",
            sources=(source,),
            affine=self.place(None, apart),
            spikes=apart,
            neurons=kinds[0],
            copies=copies,
            kinds=kinds,
        )
        blocks = np.zeros((source.groups, 1, copies, 1, 1, size, size), np.int8)
        blocks[group, 0, copy, 0, 0, lane, lane] = 1
        stream = self.tensor(node, Buffer.STREAM)
        joining = Convolution(
            name=node.name,
            sources=(apart,),
            affine=self.place(None, stream),
            blocks=blocks,
            weight_bits=self.graph.precision.weight_bits,
            depthwise=True,
            stream=stream,
        )
        self.layers += [firing, joining]
        self.fire(node, joining, threshold=1)

    def lower_stepping(self, node: nodes.Leak | nodes.StepScale) -> Layer:
        source, stream = self.as_stream(node.sources[0]), self.tensor(node, Buffer.STREAM)
        by_step = zip(*map(np.atleast_2d, vars(node.affine).values()), strict=True)
        placed = (vars(self.place(Affine(*each), stream)).values() for each in by_step)
        layer = Stepping(
            name=node.name,
            sources=(source,),
            affine=Affine(*map(np.concatenate, zip(*placed, strict=True))),
            leaks=isinstance(node, nodes.Leak),
            stream=stream,
        )
        self.layers.append(layer)
        return layer

    def lower_max_pool(self, node: nodes.MaxPool) -> Layer:
        stream = self.as_stream(node.sources[0])
        host = self.maker(stream)
        if not host.spikes and self.join_pool(node, host):
            host.stream = self.tensor(node, Buffer.STREAM)
            return host
        window = Window(node.kernel, node.stride, node.padding)
        return self.pool(node, stream, window, maximum=True)

    def lower_spike_pool(self, node: nodes.MaxPool) -> None:
        spikes = self.as_planes(node.sources[0])
        host = next(layer for layer in self.layers if layer.spikes is spikes)
        if self.read_once(spikes) and self.join_pool(node, host, spikes):
            host.stream, host.spikes = None, self.tensor(node, Buffer.SPIKES)
            self.planes[node.name, 0] = host.spikes
        else:
            window = Window(node.kernel, node.stride, node.padding)
            self.fire(node, self.count(node, spikes, window), threshold=1)

    def join_pool(self, node: nodes.MaxPool, host: Layer, spikes: Tensor | None = None) -> bool:
        """Give the pool to the pooler, if that can take it and nothing else needs the sums."""
        if not isinstance(host, Convolution) or host.pool or host.residual:
            return False
        known = Window(node.kernel, node.stride, node.padding) in POOLER_WINDOWS
        if known and self.read_once(host.output) and can_pool(host, node.kernel[0], self.config):
            host.pool = Pooled(host.grid, node.kernel[0], node.padding[0], spikes)
        return host.pool is not None

    def lower_add(self, node: Node) -> None:
        streams = [self.as_stream(source) for source in node.sources]
        hosts = [
            layer
            for layer in map(self.maker, streams)
            if not (layer.residual or layer.spikes or isinstance(layer, Stepping))
            and self.read_once(layer.output)
        ]
        # The layer with the most weights should choose the loop order, so it takes the add.
        host = max(hosts, key=_weight_count) if hosts else self.pool(node, streams[0])
        host.residual = streams[0] if host.stream is streams[1] else streams[1]
        host.stream = self.streams[node.name] = self.tensor(node, Buffer.STREAM)
        self.layers.remove(host)
        self.layers.append(host)

    def read_once(self, stream: Tensor) -> bool:
        return self.readers[stream.name] == 1

    def lower_attention(self, node: nodes.Attention) -> Layer:
        stream = self.tensor(node, Buffer.STREAM)
        all_time = range(stream.chunks, stream.chunks + 1)
        layer = Attending(
            name=node.name,
            sources=tuple(self.as_planes(source) for source in node.sources),
            affine=self.by_head(node, stream),
            slices=stream.groups // node.heads,
            query_threshold=node.query_threshold,
            key_threshold=node.key_threshold,
            bundle=node.bundle,
            sum_steps=node.sum_steps,
            spans=all_time if node.sum_steps else attention_spans(node, self.config),
            stream=stream,
        )
        self.layers.append(layer)
        return layer

    def lower_product(self, node: nodes.Product) -> Layer:
        (spikes, source), dropped = node.sources, node.drop_bits
        slices, block = product_blocks(self.graph, node, self.config)
        if dropped:
            bounds = number_bounds(self.graph, node)
            planes = self.bit_planes(source, dropped, bounds, bias=1 << dropped - 1)
        else:
            planes = self.as_planes(source)
        stream = self.tensor(node, Buffer.STREAM)
        layer = Multiplying(
            name=node.name,
            sources=(self.as_planes(spikes), planes, self.identity(node, slices, block)),
            affine=self.by_head(node, stream),
            slices=slices,
            over_tokens=node.over_tokens,
            spans=range(1, held_chunks(block, slices, self.config) + 1),
            stream=stream,
        )
        self.layers.append(layer)
        return layer

    def identity(self, node: Node, groups: int, tokens: int) -> Tensor:
        """A row of tokens that each spike at all steps, in their own channel of a map's block."""
        size = groups * self.config.channels
        sizes: dict[str, Any] = {"groups": groups, "chunks": 1, "height": 1, "width": tokens}
        tensor = Tensor(name=node.name, buffer=Buffer.SPIKES, places=np.arange(size), **sizes)
        spikes = np.eye(size, tokens, dtype=np.uint8)[None, ::-1, None]
        self.constants[tensor] = layouts.pack_spikes(
            self.config, spikes.repeat(self.config.steps, 0)
        )
        return tensor

    def by_head(self, node: nodes.Attention | nodes.Product, output: Tensor) -> Affine:
        """Each head's scale, for its padding too."""
        size = output.groups * self.config.channels // node.heads
        heads = (part.reshape(node.heads, -1)[:, 0] for part in vars(node.affine).values())
        return Affine(*(part.repeat(size) for part in heads))

    def lower_gate(self, node: nodes.Gate) -> None:
        gate, keys = (self.as_planes(source) for source in node.sources)
        ones = np.ones((node.shape.channels, 1, 1, 1), int)
        spread = self.convolve(node, gate, ones, len(gate.places))
        both = self.count(node, keys)
        both.residual = spread.stream
        self.fire(node, both, threshold=2)

    def lower_uncertainty(self, node: nodes.Uncertainty) -> Layer:
        logits = self.graph.by_name[node.sources[0]]
        host = self.maker(self.as_stream(logits.name))
        if not (isinstance(logits, nodes.Conv) and self.read_once(host.output)):
            host = self.pool(logits, self.as_stream(logits.name))
        # The selector sums whole groups, so the padding must give no evidence.
        padding = np.ones(len(host.affine.bias), bool)
        padding[host.output.places] = False
        host.affine.bias[padding] = -(1 << numbers.STREAM_BITS - 1)
        scores = replace(self.tensor(node, Buffer.STREAM), chunks=1)
        layer = Scoring(
            name=node.name,
            sources=(host.output,),
            affine=self.place(node.affine, scores),
            classes=logits.shape.channels,
            stream=scores,
        )
        self.layers.append(layer)
        return layer

    def lower_gather(self, node: nodes.Gather) -> Layer:
        stream = self.tensor(node, Buffer.STREAM)
        layer = Gathering(
            name=node.name,
            sources=tuple(map(self.as_stream, node.sources)),
            affine=self.place(None, stream),
            keep=node.keep,
            rest=node.rest,
            stream=stream,
        )
        self.layers.append(layer)
        return layer

    def read_out(self, node: Node) -> Tensor:
        """Each channel's sum over all tokens."""
        everywhere, size = Window((node.shape.height, node.shape.width)), self.config.channels
        total = replace(self.tensor(node, Buffer.STREAM), height=1, width=1)
        common: dict[str, Any] = {
            "name": f"{node.name} (readout)",
            "affine": self.place(None, replace(total, places=np.arange(total.groups * size))),
            "window": everywhere,
            "stream": total,
        }
        if node.name in self.streams:
            self.layers.append(Pooling(**common, sources=(self.streams[node.name],)))
        else:
            counting = Convolution(
                **common,
                sources=(self.planes[node.name, 0],),
                blocks=np.tile(np.eye(size, dtype=np.int8), (1, 1, 1, *everywhere.kernel, 1, 1)),
                weight_bits=self.graph.precision.weight_bits,
                depthwise=True,
                uniform=True,
            )
            self.layers.append(counting)
        return total


def _weight_count(layer: Layer) -> int:
    return prod(layer.blocks.shape) if isinstance(layer, Convolution) else 0
