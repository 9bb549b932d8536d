"""Seeded random integer graphs that use every kind of node, at awkward sizes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bishop_hw import numbers
from bishop_sw.graph import nodes
from bishop_sw.graph.check import window_shape
from bishop_sw.graph.nodes import Affine, Graph, Node, Pair, Precision, Shape

Choice = TypeVar("Choice")
Samples = NDArray[np.uint8]

BLOCKS = (
    *("convolution", "mlp", "depthwise", "pooling", "pool_mixer", "spike_pooling"),
    *("spike_residual", "stream_shortcut", "attention", "token_attention"),
    *("pruned_attention", "token_pruning", "downsampling"),
    *("varied_neurons", "synapse", "step_scale"),
    *("products", "step_sums", "channel_gate", "grouped"),
)
ATTENDING_BLOCKS = {"attention", "pruned_attention", "products", "step_sums"}


class Builder:
    """Adds nodes whose scales keep the values lively, with some saturation."""

    def __init__(
        self, seed: int, *, steps: int, shape: Sequence[int], still: bool, weight_bits: int = 8
    ) -> None:
        self.random = np.random.default_rng(seed)
        self.steps, self.weight_bits = steps, weight_bits
        source = nodes.Input(name="input", shape=Shape(*shape), sources=(), still=still)
        self.nodes: list[Node] = [source]

    def pick(self, *choices: Choice) -> Choice:
        return choices[self.random.integers(len(choices))]

    def add(self, kind: Any, *sources: Node, shape: Shape | None = None, **fields: Any) -> Any:
        name = f"{kind.__name__.lower()}_{len(self.nodes)}"
        names = tuple(source.name for source in sources)
        self.nodes.append(
            kind(name=name, sources=names, shape=shape or sources[-1].shape, **fields)
        )
        return self.nodes[-1]

    def affine(self, channels: int, gain: float) -> Affine:
        gains = gain * self.random.uniform(0.5, 2, channels)
        fitting = [[s for s in numbers.SHIFTS if each * 2**s < 2**16] or [4] for each in gains]
        shift = np.array([self.pick(*shifts[-2:]) for shifts in fitting])
        multiplier = (gains * 2.0**shift).clip(1, 2**16 - 1).astype(np.int64)
        return Affine(multiplier, shift, self.random.integers(-2000, 6000, channels))

    def conv(
        self,
        source: Node,
        channels: int,
        kernel: Pair = (1, 1),
        stride: Pair = (1, 1),
        padding: Pair = (0, 0),
        **fields: Any,
    ) -> Any:
        top = 1 << self.weight_bits - 1
        size = (channels, source.shape.channels // fields.get("groups", 1), *kernel)
        spread = {nodes.Input: 100, nodes.Neuron: 0.6, nodes.Gate: 0.4}.get(type(source), 1)
        if "drop_bits" in fields:
            spread = 8000 >> fields["drop_bits"]
        return self.add(
            nodes.Conv,
            source,
            shape=window_shape(source.shape, channels, kernel, stride, padding),
            weight=self.random.integers(-top, top, size),
            affine=self.affine(channels, 10_000 / (spread * top * np.prod(size[1:]) ** 0.5)),
            stride=stride,
            padding=padding,
            **fields,
        )

    def neuron(self, source: Node, threshold: int = 5000) -> nodes.Neuron:
        return self.add(
            nodes.Neuron,
            source,
            decay=self.pick(0, 21845, 32768, 58982, 65536),
            threshold=threshold,
            reset=self.pick(0, -threshold, 100),
            subtractive=self.pick(False, True),
        )

    def pool(
        self, kind: Any, source: Node, kernel: Pair, stride: Pair = (1, 1), padding: Pair = (0, 0)
    ) -> Node:
        channels = source.shape.channels
        fields: dict[str, Any] = {"kernel": kernel, "stride": stride, "padding": padding}
        if kind is nodes.SumPool:
            fields["affine"] = self.affine(channels, 1 / (kernel[0] * kernel[1]))
        shape = window_shape(source.shape, channels, kernel, stride, padding)
        return self.add(kind, source, shape=shape, **fields)

    def window(self) -> tuple[Pair, Pair, Pair]:
        kernel = self.pick((3, 3), (3, 3), (1, 3), (2, 1), (5, 5))
        return kernel, self.pick((1, 1), (1, 1), (2, 2), (1, 3)), (kernel[0] // 2, kernel[1] // 2)

    def build(self, blocks: Sequence[str], pad_value: NDArray[np.int64] | None) -> Node:
        """A first convolution and then `blocks`, without the head."""
        x = self.conv(self.nodes[0], self.pick(3, 8, 19), *self.window(), pad_value=pad_value)
        for block in blocks:
            x = getattr(self, block)(x)
        return x

    # Each block takes the stream and gives the stream.

    def convolution(self, x: Node) -> Node:
        return self.conv(self.neuron(x), self.pick(1, 5, 16, 37), *self.window())

    def mlp(self, x: Node) -> Node:
        hidden = self.neuron(self.conv(self.neuron(x), self.pick(7, 70, 300)))
        return self.add(nodes.Add, x, self.conv(hidden, x.shape.channels))

    def depthwise(self, x: Node) -> Node:
        channels = x.shape.channels
        mixed = self.conv(self.neuron(x), channels, (3, 3), (1, 1), (1, 1), groups=channels)
        return self.add(nodes.Add, mixed, x)

    def grouped(self, x: Node) -> Node:
        groups, inputs, outputs = self.pick((2, 16, 16), (3, 16, 8), (4, 4, 12), (2, 64, 128))
        spikes = self.neuron(self.conv(self.neuron(x), groups * inputs))
        mixed = self.conv(spikes, groups * outputs, *self.window(), groups=groups)
        return self.conv(self.neuron(mixed), 7)

    def pooling(self, x: Node) -> Node:
        return self.pool(self.pick(nodes.MaxPool, nodes.SumPool), x, *self.window())

    def downsampling(self, x: Node) -> Node:
        """A convolution with a pool that the pooler can take: of its spikes, or of its values."""
        spikes, channels = self.neuron(x), self.pick(5, 16, 24, 37)
        kernel, stride, padding = self.window()
        main = self.conv(spikes, channels, kernel, stride, padding)
        windows = ((3, 1), (2, 0), (3, 0))
        side, pad = self.pick(*(w for w in windows if w[0] - 2 * w[1] <= min(main.shape[1:])))
        pool = (side, side), (2, 2), (pad, pad)
        if self.pick(False, False, True):
            return self.conv(self.pool(nodes.MaxPool, self.neuron(main), *pool), 9)
        main = self.pool(nodes.MaxPool, main, *pool)
        if self.pick(False, True):
            return main
        shortcut = self.conv(spikes, channels, kernel, stride, padding)
        return self.add(nodes.Add, main, self.pool(nodes.MaxPool, shortcut, *pool))

    def pool_mixer(self, x: Node) -> Node:
        return self.add(nodes.Add, x, self.pool(nodes.MaxPool, x, (3, 3), (1, 1), (1, 1)))

    def spike_pooling(self, x: Node) -> Node:
        return self.conv(self.pool(nodes.MaxPool, self.neuron(x), *self.window()), 12)

    def spike_residual(self, x: Node) -> Node:
        first = self.neuron(x)
        total = self.add(nodes.Add, first, self.neuron(self.conv(first, x.shape.channels)))
        return self.conv(self.add(nodes.Add, total, self.neuron(x, 2000)), 11, *self.window())

    def stream_shortcut(self, x: Node) -> Node:
        main = self.conv(self.neuron(x), 9, (3, 3), (2, 2), (1, 1))
        return self.add(nodes.Add, main, self.conv(x, 9, stride=(2, 2), drop_bits=self.pick(6, 9)))

    def attention(self, x: Node, pruned: bool = False, sum_steps: bool = False) -> Node:
        heads, width, spikes = self.pick(1, 2, 3), self.pick(1, 4, 12, 20), self.neuron(x)
        qkv = [self.neuron(self.conv(spikes, heads * width)) for _ in range(3)]
        terms = width * x.shape.height * x.shape.width * (self.steps if sum_steps else 1)
        gain = min(30_000 // terms + 1, 4000)
        affine = Affine(*(np.full(heads * width, value) for value in (16 * gain, 4, 0)))
        fields: dict[str, Any] = {"heads": heads, "affine": affine, "sum_steps": sum_steps}
        if pruned:
            fields["bundle"] = (self.pick(1, 2, 4, 8), self.pick(1, 2, 4, 8, 16))
            for name in ("query_threshold", "key_threshold"):
                fields[name] = -int(-width * self.pick(0, 0.01, 0.4, 0.6, 0.8, 1) // 1)
        mixed = self.neuron(self.add(nodes.Attention, *qkv, **fields), 1000)
        return self.add(nodes.Add, x, self.conv(mixed, x.shape.channels))

    def pruned_attention(self, x: Node) -> Node:
        return self.attention(x, pruned=True)

    def step_sums(self, x: Node) -> Node:
        """As levels run: layers that sum trains of spikes, for readers that need every step."""
        summed = self.conv(self.neuron(x), self.pick(5, 19), *self.window(), sum_steps=True)
        summed.affine.multiplier[:] //= self.steps
        return self.attention(summed, sum_steps=True)

    def products(self, x: Node) -> Node:
        """Spikes times keys, neurons on that map, and those times values."""
        heads, width, spikes = self.pick(1, 2, 3), self.pick(1, 4, 12, 20), self.neuron(x)
        window, chosen = self.window(), self.neuron(self.conv(spikes, heads * width))
        for over_tokens in False, True:
            factor, drop_bits = self.conv(spikes, heads * width, *window), self.pick(6, 6, 13, None)
            factor = self.neuron(factor) if drop_bits is None else factor
            kept = width if over_tokens else factor.shape.height * factor.shape.width
            spread = (8000 / 2**drop_bits if drop_bits else 2) * (chosen.shape[0] / heads) ** 0.5
            by_head = self.affine(heads, 10_000 / spread)
            multiplier, shift = (part.repeat(kept) for part in (by_head.multiplier, by_head.shift))
            product = self.add(
                nodes.Product,
                *(chosen, factor),
                shape=x.shape._replace(channels=heads * kept),
                heads=heads,
                affine=Affine(multiplier, shift, np.zeros(heads * kept, np.int64)),
                over_tokens=over_tokens,
                drop_bits=drop_bits or 0,
            )
            chosen = self.neuron(product, 2000)
        return self.add(nodes.Add, x, self.conv(chosen, x.shape.channels))

    def channel_gate(self, x: Node) -> Node:
        """One token goes to all, by kernels as long as the map with all but one tap in padding."""
        (channels, height, width), gate = x.shape, self.neuron(self.mean(x), 1000)
        for kernel in (height, 1), (1, width):
            padding = kernel[0] - 1, kernel[1] - 1
            gate = self.neuron(self.conv(gate, channels, kernel, (1, 1), padding, groups=channels))
        return self.add(
            nodes.Add, x, self.conv(self.add(nodes.Gate, gate, self.neuron(x)), channels)
        )

    def token_pruning(self, x: Node) -> Node:
        tokens, one = x.shape.height * x.shape.width, x.shape._replace(channels=1)
        scores = self.conv(self.neuron(x), self.pick(1, 1, 10, 70))
        if scores.shape.channels > 1:
            scores.affine.multiplier[:] //= self.pick(1, 30)
            scores.affine.bias[:] //= 10
            scores = self.add(nodes.Uncertainty, scores, shape=one, affine=self.affine(1, 0.1))
        keep = int(self.random.integers(tokens)) + 1
        source = self.neuron(x, 900) if self.pick(False, False, True) else x

        def gather(rest: bool) -> Node:
            shape = Shape(x.shape.channels, 1, tokens - keep if rest else keep)
            return self.add(nodes.Gather, source, scores, shape=shape, keep=keep, rest=rest)

        kept = gather(False)
        if source is not x:
            kept = self.conv(kept, x.shape.channels)
        if keep == tokens or self.pick(False, True):
            return kept
        means = [self.mean(part) for part in (kept, gather(True))]
        return self.add(nodes.Add, *means)

    def token_attention(self, x: Node) -> Node:
        heads, spikes = self.pick(1, 3), self.neuron(x)
        q, k = (self.neuron(self.conv(spikes, heads * 6)) for _ in range(2))
        gate = self.neuron(self.conv(q, heads, groups=heads))
        return self.conv(self.add(nodes.Gate, gate, k), 10)

    def varied_neurons(self, x: Node) -> Node:
        """Of a few kinds, or with a kind for each channel."""
        channels = x.shape.channels
        plain = self.neuron(x)
        lows, highs = (0, 2000, -6000), (65537, 8000, 500)
        kinds = self.random.integers(lows, highs, (self.pick(2, 3, 8 * channels), 3))
        kinds[0, ::2] *= self.pick(0, 1)  # one that remembers nothing
        self.nodes[-1] = replace(plain, varied=self.random.choice(kinds, channels))
        return self.conv(self.nodes[-1], self.pick(5, 16))

    def synapse(self, x: Node) -> Node:
        channels = x.shape.channels
        decay = self.affine(channels, self.pick(0.2, 0.5))
        decay.bias[:] //= self.pick(10, 10_000)
        current = self.add(nodes.Leak, x, affine=decay)
        return self.pick(self.convolution, self.pool_mixer, lambda same: same)(current)

    def step_scale(self, x: Node) -> Node:
        by_step = [vars(self.affine(x.shape.channels, 0.8)).values() for _ in range(self.steps)]
        affine = Affine(*map(np.stack, zip(*by_step, strict=True)))
        scaled = self.add(nodes.StepScale, x, affine=affine)
        return self.add(nodes.Add, scaled, x) if self.pick(False, True) else scaled

    def mean(self, x: Node) -> Node:
        return self.pool(nodes.SumPool, x, (x.shape.height, x.shape.width))

    def finish(self, x: Node) -> Graph:
        mean = self.mean(x)
        if self.pick(False, True):
            self.conv(mean, self.pick(3, 10), sum_steps=True, drop_bits=8)
        else:
            self.conv(self.neuron(mean, 2000), self.pick(1, 10), sum_steps=True)
        precision = Precision(weight_bits=self.weight_bits)
        return Graph(nodes=tuple(self.nodes), steps=self.steps, precision=precision, logit_scale=1)


def random_network(seed: int) -> tuple[Graph, Samples]:
    """A graph, and two inputs for it. Seeds in a row begin with each kind of block in turn."""
    random = np.random.default_rng(seed)
    steps, still = int(random.choice([1, 2, 4, 4, 5, 9])), bool(random.integers(2))
    shape = tuple(random.integers(1, (4, 8, 8)).tolist())
    builder = Builder(
        seed, steps=steps, shape=shape, still=still, weight_bits=4 if seed % 3 == 2 else 8
    )
    pad_value = random.integers(0, 256, shape[0]) if still else None
    x = builder.build([BLOCKS[seed % len(BLOCKS)], *random.choice(BLOCKS, 2)], pad_value)
    samples = random.integers(0, 256, (2, *shape) if still else (2, steps, *shape), np.uint8)
    return builder.finish(x), samples
