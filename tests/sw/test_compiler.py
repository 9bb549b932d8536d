from dataclasses import replace

import numpy as np
import pytest

from bishop_hw import PRESETS, isa
from bishop_hw.errors import InputError
from bishop_sw.compiler import Program, compile_graph
from bishop_sw.compiler.limits import LimitError
from bishop_sw.compiler.listing import listing
from bishop_sw.graph import nodes
from bishop_sw.graph.golden import evaluate
from bishop_sw.graph.nodes import Precision
from verification.networks import Builder, random_network

SMALL = PRESETS["small"]


def network(*blocks, size=6, channels=16):
    builder = Builder(1, steps=4, shape=(3, size, size), still=True)
    x = builder.conv(builder.nodes[0], channels)
    for block in blocks:
        x = getattr(builder, block)(x) if isinstance(block, str) else block(builder, x)
    return builder.finish(x)


def stored_bytes(program):
    stores = program.instructions(isa.Engine.STORE)
    return sum(s.run_words * s.rows * s.planes for s in stores) * program.config.bus_bytes


def test_a_small_model_stores_nothing_but_its_logits():
    program = compile_graph(network("mlp", "attention"), SMALL)
    assert stored_bytes(program) == program.executable.output_bytes


def test_a_hidden_layer_too_big_for_the_chip_is_fused_into_its_mlp():
    def mlp(builder, x):
        hidden = builder.neuron(builder.conv(builder.neuron(x), 256))
        return builder.add(nodes.Add, x, builder.conv(hidden, x.shape.channels))

    program = compile_graph(network(mlp, size=24), SMALL)
    assert {"spikes": "fused"} in [layer.homes for layer in program.layers]
    assert program.layers[0].homes == {"stream": "fused", "spikes": "fused"}  # the shortcut too
    stream_bytes = 16 * 24 * 24 * 4 * 2
    assert stored_bytes(program) == stream_bytes + program.executable.output_bytes


def test_a_shortcut_and_a_pooled_map_never_reach_memory():
    def embedding(builder, x):
        spikes, window = builder.neuron(x), ((3, 3), (2, 2), (1, 1))
        main = builder.pool(nodes.MaxPool, builder.conv(spikes, 32), *window)
        return builder.add(nodes.Add, main, builder.conv(spikes, 32, stride=(2, 2)))

    program = compile_graph(network(embedding, size=32), SMALL)
    assert [layer.homes.get("stream") for layer in program.layers].count("fused") >= 2


@pytest.mark.parametrize(
    ("settings", "inputs"),
    [({"pool_words": 4}, 8), ({"pool_words": 512, "tokens": 4, "spike_kib": 1}, 128)],
)
def test_a_pool_that_the_pooler_has_no_room_for_is_a_layer(settings, inputs):
    def halving(builder, x):
        sums = builder.conv(builder.neuron(x), 8)
        return builder.pool(nodes.MaxPool, builder.neuron(sums), (2, 2), (2, 2))

    program = compile_graph(network(halving, size=8, channels=inputs), replace(SMALL, **settings))
    assert any(layer.name.startswith("maxpool") for layer in program.layers)


def test_a_grouped_convolution_stores_no_weights_between_its_groups():
    def size(groups):
        graph = network(lambda b, x: b.conv(b.neuron(x), 256, groups=groups), channels=256, size=2)
        values = evaluate(graph, np.arange(12, dtype=np.uint8).reshape(1, 3, 2, 2), True).tensors
        return len(compile_graph(graph, SMALL, values).executable.image)

    assert size(1) - size(4) > 0.7 * 256 * 256


def events(channels):
    builder = Builder(1, steps=4, shape=(2, 5, 5), still=False)
    return builder.finish(builder.conv(builder.nodes[0], channels, (5, 5)))


def test_event_counts_are_planes_where_memory_is_short():
    """Instruction set 1 had only planes, and what fitted then must fit now."""
    graph = events(32)
    quick = compile_graph(graph, SMALL)
    with pytest.raises(LimitError) as refusal:
        compile_graph(graph, replace(SMALL, memory_kib=1))
    lean = compile_graph(graph, replace(SMALL, **refusal.value.settings))
    assert [each.inputs[0].bits_as_channels for each in (quick, lean)] == [True, False]
    assert lean.executable.memory_bytes < quick.executable.memory_bytes / 2


def test_weights_of_a_narrow_type_give_the_same_program():
    graph = events(8)
    source, first, *rest = graph.nodes
    narrow = replace(graph, nodes=(source, replace(first, weight=first.weight.astype("i1")), *rest))
    assert compile_graph(narrow, SMALL).executable == compile_graph(graph, SMALL).executable


def test_a_program_survives_its_file(tmp_path):
    graph, samples = random_network(8)
    program = compile_graph(graph, SMALL, batch=2)
    program.save(tmp_path / "a")
    again = Program.load(tmp_path / "a")
    assert again.executable == program.executable
    assert again.pack(samples) == program.pack(samples)
    assert listing(again) == listing(program)
    compile_graph(graph, SMALL, batch=2).save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_the_listing_has_a_line_for_each_instruction_and_keeps_names_as_text():
    graph = network("attention")
    head = replace(graph.nodes[-1], name="head\nC1 evil")
    program = compile_graph(replace(graph, nodes=(*graph.nodes[:-1], head)), SMALL)
    lines = listing(program).splitlines()
    assert sum(line.lstrip().startswith("C") for line in lines) == len(program.origins)
    assert all(any(word in line for line in lines) for word in ("convolve", "keys", "attend"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"attention_keys": 0}, r"'attention_\d+' needs attention_keys of 1"),
        ({"max_keys": 32}, r"needs max_keys of 36 or more, and the config has 32"),
        ({"attention_words": 16}, "This would do: --set attention_words="),
        ({"memory_kib": 1}, r"needs [\d,]+ bytes \(.* of weights .* memory has 1,024"),
    ],
)
def test_a_model_beyond_the_config_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        compile_graph(network("attention"), SMALL.with_settings(settings))


def test_the_overflow_proof_is_exact():
    def summing(weights):
        builder = Builder(0, steps=1, shape=(33, 1, 1), still=True)
        first = builder.conv(builder.nodes[0], 1)
        first.weight[0, :, 0, 0] = weights
        builder.conv(builder.neuron(first), 1, sum_steps=True)
        return nodes.Graph(
            nodes=tuple(builder.nodes), steps=1, precision=Precision(), logit_scale=1
        )

    config = replace(SMALL, sum_bits=21)
    assert 4112 * 255 < 1 << 20 < 4113 * 255
    compile_graph(summing([127] * 32 + [48]), config)
    with pytest.raises(InputError, match="needs sum_bits of 22"):
        compile_graph(summing([127] * 32 + [49]), config)


@pytest.mark.parametrize("options", [{"batch": 0}, {"batch": 65}, {"threshold": -1}])
def test_bad_options(options):
    with pytest.raises(InputError, match="Give"):
        compile_graph(network(), SMALL, **options)


def test_widths_that_the_hardware_lacks():
    with pytest.raises(InputError, match="lacks the widths"):
        compile_graph(replace(network(), precision=Precision(stream_bits=24)), SMALL)


def test_samples_of_another_shape():
    with pytest.raises(InputError, match=r"shape \(3, 6, 6\)"):
        compile_graph(network(), SMALL).pack(np.zeros((1, 6, 6, 3), np.uint8))
