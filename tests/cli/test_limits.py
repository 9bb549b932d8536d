"""A refusal names every limit that is passed, at once, and values that really do."""

import re
from dataclasses import replace

import pytest

import bishop
from bishop_hw import PRESETS
from bishop_sw import embedded
from bishop_sw.compiler import compile_graph
from bishop_sw.compiler.limits import LimitError
from bishop_sw.compiler.remedies import all_limits
from bishop_sw.quantize import quantizer
from verification.networks import Builder

IMAGES = {"calibrate": embedded.CALIBRATION_IMAGES, "limit": 2}


def test_all_limits_come_at_once_and_before_calibration(monkeypatch):
    def counted(graph, x, calibrate=quantizer.calibrate, **options):
        calibrated.append(len(x))
        return calibrate(graph, x, **options)

    calibrated, low = [], {"max_keys": 16, "attention_words": 16, "memory_kib": 8}
    monkeypatch.setattr(quantizer, "calibrate", counted)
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


def test_buffers_too_small_for_any_tile_get_a_value():
    builder = Builder(0, steps=64, shape=(2, 2, 2), still=False)
    graph = builder.finish(builder.neuron(builder.conv(builder.nodes[0], 8)))
    config = replace(PRESETS["small"], stream_kib=1)
    with pytest.raises(LimitError, match="smallest tile"):
        compile_graph(graph, config)
    settings = LimitError.of(config, all_limits(graph, config, 0.2, 1)).settings
    assert list(settings) == ["stream_kib"]
    compile_graph(graph, replace(config, **settings))
