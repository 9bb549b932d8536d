"""The commands that need no simulator."""

import argparse
import subprocess
import sys
from dataclasses import replace

import numpy as np
import torch

import bishop
import bishop_sw.quantize
from bishop_sw import embedded


def test_the_hardware_commands_do_not_import_torch(tmp_path):
    generate = ["generate", "--config", "demo", "--top", "stratifier", "-o", str(tmp_path)]
    script = (
        "import sys; from bishop.cli import main\n"
        f"for argv in ['--help'], ['train', '--help'], ['boards'], ['doctor'], {generate!r}:\n"
        "    assert main(argv) == 0, argv\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


def test_boards_and_doctor(cli):
    assert {"ulx3s-85f", "ulx3s-25f"} < {board["name"] for board in cli("boards")["boards"]}
    assert cli("doctor")["ok"] is True


def test_generate_follows_the_settings_and_repeats_itself(cli, tmp_path):
    def verilog(*settings):
        facts = cli(
            "generate", "--board", "ulx3s-demo", *settings, "--top", "dense", "-o", tmp_path
        )
        assert facts["verilog"] == [str(tmp_path / "bishop_dense.v")]
        assert facts["top"] == "bishop_dense"
        return (tmp_path / "bishop_dense.v").read_text()

    fewer = ("--set", "tokens=1", "--set", "dense_lanes=1")
    assert verilog(*fewer) == verilog(*fewer) != verilog("--set", "tokens=1")


def test_synth_on_a_config_says_that_routing_needs_a_board(text, tmp_path):
    result = text("synth", "--config", "demo", "--top", "stratifier", "-o", tmp_path)
    assert result.code == 0
    assert "ecp5 synthesis" in result.out and "routing needs a board" in result.out
    assert (tmp_path / "report.json").exists()


def test_import_reports_what_it_assumed_and_left_out(cli, text, tiny, tmp_path):
    network = bishop.load(tiny.model)
    weights = {f"module.{key}": value for key, value in network.state_dict().items()}
    weights["module.extra"] = torch.zeros(1)
    torch.save({"state_dict": weights, "args": argparse.Namespace(T=2)}, tmp_path / "c.pth")
    command = ["import", tmp_path / "c.pth", "-o", tmp_path / "m", "--mean", "0.1,", "0.2,0.3"]
    assert "extra" in cli(*command, code=2)["error"]

    facts = cli(*command, "--no-strict", "--heads", 2, "--image-size", 8, 12)
    assert facts["parameters"] == sum(each.numel() for each in network.parameters())
    assert facts["unexpected"] == ["extra"] and facts["missing"] == []
    assert facts["assumed"]["time_steps"]["value"] == 2
    assert not {"heads", "mean", "image_size"} & facts["assumed"].keys()
    rule = bishop.load_model(tmp_path / "m").preprocessing
    assert (rule.mean, rule.shape) == ((0.1, 0.2, 0.3), (3, 8, 12))

    result = text(*command, "--no-strict")
    assert "warning: Left out" in result.err and "--heads" in result.out


def test_import_by_position(cli, tiny, tmp_path):
    weights = bishop.load(tiny.model).state_dict()
    torch.save({f"w{n}": each for n, each in enumerate(weights.values())}, tmp_path / "c.pth")
    position = ["--by-position", "--arch", "maxformer_cifar"]
    cli("import", tmp_path / "c.pth", *position, "-o", tmp_path / "m")
    torch.testing.assert_close(bishop.load(tmp_path / "m").state_dict(), weights)


def test_a_model_trained_for_4_bits_compiles_to_them(cli, tiny, tmp_path):
    options = ["--data", tiny.data, "--epochs", 2, "--weight-bits", 4, "-o", tmp_path / "m"]
    assert len(cli("train", tiny.model, *options)["history"]) == 2
    command = ["compile", tmp_path / "m", "--config", "demo", "--calibrate", tiny.data]
    assert cli(*command, "-o", tmp_path / "p")["weight_bits"] == 4
    assert cli(*command, "-o", tmp_path / "p", "--weight-bits", 8)["weight_bits"] == 8


def test_eval_of_a_model_and_of_a_program(cli, tiny, tmp_path):
    facts = cli("eval", embedded.MODEL, "--data", embedded.TEST_IMAGES, "--limit", 20)
    assert facts["samples"] == 20 and facts["accuracy"] >= 0.8 and facts["source"] == "float"

    labels = np.argmax(tiny.logits, 1)
    labels[0] ^= 1
    np.savez(tmp_path / "d.npz", x=np.load(tiny.data)["x"], y=labels)
    facts = cli("eval", tiny.board, "--data", tmp_path / "d.npz")
    assert (facts["accuracy"], facts["samples"], facts["source"]) == (2 / 3, 3, "golden")


def test_the_listing_and_the_table_of_layers(text, tiny, tmp_path):
    command = ["compile", tiny.model, "--config", "demo", "--calibrate", tiny.data, "--layers"]
    result = text(*command, "--threshold", 0, "-o", tmp_path / "p", "--listing", tmp_path / "l")
    assert result.code == 0 and "own agreement" in result.out and "head_lif" in result.out
    listing = text("list", tmp_path / "p").out
    assert listing == (tmp_path / "l").read_text()
    assert "convolve" in listing and "threshold 0.0" in listing


def test_compile_reports_the_agreement_with_the_float_model(cli, text, tiny, tmp_path, monkeypatch):
    command = ["compile", tiny.model, "--config", "demo", "--calibrate", tiny.data]
    command += ["-o", tmp_path / "p"]
    agreement = cli(*command)["agreement"]
    assert agreement["samples"] == 3 and agreement["layer"] is None
    assert 0 < agreement["logit_error"] < 1

    def with_a_wrong_head(*arguments, quantize=bishop_sw.quantize.quantize, **options):
        graph = quantize(*arguments, **options)
        head = replace(graph.nodes[-1], weight=graph.nodes[-1].weight[::-1].copy())
        return replace(graph, nodes=(*graph.nodes[:-1], head))

    monkeypatch.setattr(bishop_sw.quantize, "quantize", with_a_wrong_head)
    result = text(*command)
    assert "the float model's label" in result.out and "Look at 'head'" in result.err
