"""The plain layers and tensors out of which lowering spells every node."""

from dataclasses import replace
from math import gcd

import numpy as np
from numpy.typing import NDArray

from bishop_hw import isa, layouts, numbers
from bishop_hw.config import Config
from bishop_hw.isa import Buffer, Fold
from bishop_sw.compiler.channels import Values, place_channels
from bishop_sw.compiler.inputs import InputLayout
from bishop_sw.compiler.layers import (
    Convolution,
    Layer,
    Pooling,
    Window,
)
from bishop_sw.compiler.tensors import Tensor, ceil_div
from bishop_sw.graph import nodes
from bishop_sw.graph.nodes import Affine, Graph, Integers, Node, Pair

POINTWISE = Window()


class LayerBuilder:
    """Knows in which forms each node's values exist, and adds a layer where one is missing."""

    def __init__(self, graph: Graph, config: Config, values: Values | None, spreads: bool) -> None:
        self.graph, self.config, self.spreads = graph, config, spreads
        self.places = place_channels(graph, config, values)
        self.layers: list[Layer] = []
        self.inputs: dict[InputLayout, Tensor] = {}
        self.streams: dict[str, Tensor] = {}
        self.planes: dict[tuple[str, int], Tensor] = {}

    def as_stream(self, name: str) -> Tensor:
        if name not in self.streams:
            node = self.graph.by_name[name]
            given = isinstance(node, nodes.Input) and InputLayout(node.still)
            planes = self.input(given) if given else self.planes[name, 0]
            self.streams[name] = self.count(node, planes).output
        return self.streams[name]

    def as_planes(self, name: str, lowest_bit: int = 0) -> Tensor:
        if (name, lowest_bit) not in self.planes:
            low, high = (bound >> lowest_bit for bound in self.graph.bounds[name])
            self.planes[name, lowest_bit] = self.bit_planes(name, lowest_bit, (low, high))
        return self.planes[name, lowest_bit]

    def bit_planes(self, name: str, lowest_bit: int, bounds: Pair, bias: int = 0) -> Tensor:
        """Of `(node + bias) >> lowest_bit`, which is within `bounds`."""
        node, (low, high) = self.graph.by_name[name], bounds
        layer = self.pool(node, self.as_stream(name))
        layer.name = f"{name} (bit planes)"
        layer.affine.bias[layer.output.places] = bias
        layer.spikes = replace(
            self.tensor(node, Buffer.SPIKES),
            planes=max(max(high, ~low).bit_length() + (low < 0), 1),
            lowest_bit=lowest_bit,
            signed=low < 0,
        )
        return layer.spikes

    def input_layout(self, reader: nodes.Conv) -> InputLayout:
        """A layer cannot fold both bits and time, so `sum_steps` repeats a still image."""
        node, size = self.graph.nodes[0], self.config.channels
        assert isinstance(node, nodes.Input)
        layout = InputLayout(node.still and not reader.sum_steps)
        if reader.pad_value is not None:
            value = tuple(reader.pad_value.tolist())
            layout = replace(layout, border=reader.padding, pad_value=value)
        # Side by side, the bits take a pass for each of two digits, rather than one each.
        words = 2 * ceil_div(node.shape.channels * layouts.INPUT_BITS, size)
        quicker = words < layouts.INPUT_BITS * ceil_div(node.shape.channels, size)
        plain = not (layout.still or reader.sum_steps) and reader.groups == 1
        return replace(layout, bits_as_channels=self.spreads and plain and quicker)

    def input(self, layout: InputLayout) -> Tensor:
        node, border = self.graph.nodes[0], layout.border
        if layout not in self.inputs:
            tensor = self.tensor(node, Buffer.SPIKES)
            channels = layout.channels(node.shape.channels)
            self.inputs[layout] = replace(
                tensor,
                places=np.arange(channels),
                groups=ceil_div(channels, self.config.channels),
                planes=layout.planes(self.config),
                chunks=1 if layout.still else tensor.chunks,
                height=tensor.height + 2 * border[0],
                width=tensor.width + 2 * border[1],
            )
        return self.inputs[layout]

    def tensor(self, node: Node, buffer: Buffer) -> Tensor:
        places = self.places[node.name]
        return Tensor(
            name=node.name,
            buffer=buffer,
            groups=ceil_div(int(places.max()) + 1, self.config.channels),
            chunks=ceil_div(self.graph.steps, self.config.steps),
            height=node.shape.height,
            width=node.shape.width,
            places=places,
        )

    def maker(self, stream: Tensor) -> Layer:
        return next(layer for layer in self.layers if layer.stream is stream)

    def convolve(
        self,
        node: Node,
        source: Tensor,
        weight: Integers,
        groups: int,
        window: Window = POINTWISE,
        affine: Affine | None = None,
    ) -> Convolution:
        stream = self.tensor(node, Buffer.STREAM)
        config, bits = self.config, self.graph.precision.weight_bits
        layout = next((key for key, tensor in self.inputs.items() if tensor is source), None)
        digits = weight[None]
        if layout and layout.bits_as_channels:
            digits, bits = _two_bytes(weight), numbers.WEIGHT_BITS
        blocks, bands = _weight_blocks(digits, groups, source, stream, config.channels)
        depthwise = bands > 1
        pairs = bits == numbers.NIBBLE_BITS and not depthwise and stream.groups > 1
        pairs &= config.partial_words >= 2 * config.tokens * config.beats
        layer = Convolution(
            name=node.name,
            sources=(source,),
            affine=self.place(affine, stream),
            window=window,
            blocks=blocks,
            weight_bits=bits,
            twins=config.tile_groups if pairs else 1,
            depthwise=depthwise,
            sharing=stream.groups // bands if depthwise else 1,
            fold=Fold.BITS if layout and layout.still else Fold.NONE,
            stream=stream,
        )
        self.layers.append(layer)
        return layer

    def count(self, node: Node, source: Tensor, window: Window = POINTWISE) -> Layer:
        """The sum of each channel's own values over a window."""
        ones = np.ones((node.shape.channels, 1, *window.kernel), int)
        return self.convolve(node, source, ones, len(ones), window)

    def pool(
        self,
        node: Node,
        source: Tensor,
        window: Window = POINTWISE,
        *,
        affine: Affine | None = None,
        maximum: bool = False,
    ) -> Layer:
        stream = self.tensor(node, Buffer.STREAM)
        layer = Pooling(
            name=node.name,
            sources=(source,),
            affine=self.place(affine, stream),
            window=window,
            maximum=maximum,
            stream=stream,
        )
        self.layers.append(layer)
        return layer

    def fire(
        self,
        node: Node,
        layer: Layer,
        threshold: int,
        decay: int = 0,
        reset: int = 0,
        subtractive: bool = False,
    ) -> None:
        layer.spikes = self.planes[node.name, 0] = self.tensor(node, Buffer.SPIKES)
        layer.neurons = neuron_settings(threshold, decay, reset, subtractive)

    def place(self, affine: Affine | None, output: Tensor) -> Affine:
        """The affine, or else the identity, with zeros for the padding channels."""
        size, shift = output.groups * self.config.channels, numbers.SHIFTS[0]
        placed = Affine(np.zeros(size, int), np.full(size, shift), np.zeros(size, int))
        values = vars(affine).values() if affine else (1 << shift, shift, 0)
        for part, value in zip(vars(placed).values(), values, strict=True):
            part[output.places] = value
        return placed


def neuron_settings(threshold: int, decay: int, reset: int, subtractive: bool) -> isa.Neurons:
    return isa.Neurons(decay, threshold, reset, subtractive, memoryless=not (decay or reset))


def _two_bytes(weight: Integers) -> Integers:
    """Signed digits, the high one first."""
    low = weight.astype(np.int8)
    return np.stack([weight - low >> numbers.WEIGHT_BITS, low])


def _weight_blocks(
    digits: Integers, groups: int, source: Tensor, output: Tensor, size: int
) -> tuple[NDArray[np.int8], int]:
    """`Convolution.blocks`, and into how many bands they fall that read only their own source."""
    _, outputs, inputs, *kernel = digits.shape
    first_input = np.arange(outputs) // (outputs // groups) * inputs
    word, feature = np.divmod(source.places[first_input[:, None] + np.arange(inputs)], size)
    group, column = np.divmod(output.places[:, None], size)
    common = gcd(source.groups, output.groups) if groups > 1 else 1
    bands = next(
        n
        for n in range(common, 0, -1)
        if common % n == 0 and (word * n // source.groups == group * n // output.groups).all()
    )
    words = source.groups // bands
    blocks = np.zeros((output.groups, len(digits), words, *kernel, size, size), np.int8)
    blocks[group, :, word % words, :, :, feature, column] = np.moveaxis(digits, 0, 2)
    return blocks, bands
