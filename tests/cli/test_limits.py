"""A refusal names every limit that is passed, at once, and values that really do."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import bishop
from bishop_hw import PRESETS
from bishop_sw import embedded
from bishop_sw.compiler import compile_graph
from bishop_sw.compiler.limits import LimitError
from bishop_sw.compiler.remedies import check_draft
from bishop_sw.quantize import quantizer
from verification.networks import Builder

IMAGES = {"calibrate": embedded.CALIBRATION_IMAGES, "limit": 2}


@pytest.fixture
def calibrated(monkeypatch):
    """The samples of each calibration."""

    def counted(graph, x, calibrate=quantizer.calibrate, **options):
        counts.append(len(x))
        return calibrate(graph, x, **options)

    counts = []
    monkeypatch.setattr(quantizer, "calibrate", counted)
    return counts


@pytest.mark.parametrize("low", [{"sum_bits": 20}, {"memory_kib": 8}], ids=str)
def test_one_limit_alone_comes_before_calibration(calibrated, low):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 8, 11), bishop.LIF(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network = nn.Sequential(bishop.MergeSteps(4), *layers, nn.Linear(8, 2), bishop.MeanSteps(4))
    rule = bishop.Preprocessing.for_shape("events", (4, 2, 12, 12))
    counts = np.random.default_rng(0).poisson(2, (2, *rule.shape))
    options = {"preprocessing": rule, "config": "small", "calibrate": counts}
    with pytest.raises(LimitError) as refusal:
        bishop.compile(network, settings=low, **options)
    assert calibrated == [1] and next(iter(low)) in refusal.value.settings
    bishop.compile(network, settings=low | refusal.value.settings, **options)


def test_all_limits_come_at_once_and_before_calibration(calibrated):
    low = {"max_keys": 16, "attention_words": 16, "memory_kib": 8}
    options = {"config": "demo", "keep": 0.5, **IMAGES}
    with pytest.raises(bishop.InputError) as refusal:
        bishop.compile(embedded.MODEL, settings=low, **options)
    assert calibrated == [1]
    proposed = dict(re.findall(r"--set (\w+)=(\d+)", str(refusal.value)))
    assert proposed.keys() >= {*low, "max_tokens"}
    assert bishop.compile(embedded.MODEL, settings=low | proposed, **options).estimated_cycles


def test_a_board_with_no_room_for_the_remedy_is_named():
    made = bishop.workload("maxformer_cifar", width=128, depth=3, image_size=8, samples=1)
    with pytest.raises(bishop.InputError, match=r"memory_kib=\d+\nBut ulx3s-demo has no room"):
        bishop.compile(made.model, board="ulx3s-demo", calibrate=made.inputs)


def test_buffers_too_small_for_any_tile_get_a_value_from_the_draft():
    builder = Builder(0, steps=64, shape=(2, 4, 4), still=False)
    graph = builder.finish(builder.neuron(builder.attention(builder.conv(builder.nodes[0], 128))))
    config = replace(PRESETS["small"], spike_kib=1, stream_kib=1)
    with pytest.raises(LimitError, match="smallest tile") as refusal:
        check_draft(graph, config, 0.2, 1)
    assert list(refusal.value.settings) == ["stream_kib"]
    compile_graph(graph, replace(config, **refusal.value.settings))
