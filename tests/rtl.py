"""Configs that the RTL tests share, and a short way to compile for them."""

from bishop_hw import PRESETS, Config
from bishop_sw.compiler import compile_graph
from bishop_sw.graph.golden import evaluate

SMALL = PRESETS["small"]
# These two differ from SMALL, and from each other, in every setting that has three values.
DENSE_ONLY = Config(
    tokens=1,
    steps=2,
    channels=64,
    dense_lanes=1,
    sparse_lanes=0,
    dsp_rows=1,
    column_bits=4,
    pass_features=128,
    neuron_channels=4,
    attention_keys=1,
    max_keys=512,
    max_head_width=64,
    attention_words=1024,
    max_tokens=64,
    sum_bits=30,
    weight_kib=40,
    spike_kib=48,
    stream_kib=80,
    scale_channels=256,
    partial_words=128,
    pool_words=1024,
    bus_bits=128,
    memory_kib=16384,
    memory_latency=1,
)
SPARSE_ONLY = Config(
    tokens=4,
    steps=8,
    channels=16,
    dense_lanes=0,
    sparse_lanes=2,
    dsp_rows=2,
    pass_features=64,
    neuron_channels=1,
    attention_keys=4,
    max_keys=256,
    max_head_width=32,
    attention_words=512,
    max_tokens=128,
    sum_bits=34,
    weight_kib=5,
    spike_kib=9,
    stream_kib=21,
    scale_channels=64,
    partial_words=256,
    pool_words=512,
    bus_bits=64,
    memory_kib=8192,
    memory_latency=70,
)


def compiled(graph, config, samples, **options):
    return compile_graph(graph, config, evaluate(graph, samples[:2], keep=True).tensors, **options)
