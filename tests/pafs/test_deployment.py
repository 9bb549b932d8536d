"""A calibrated model as a file, a program and an export."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import torch

import bishop
from bishop_hw.ip.collateral import c_header
from bishop_sim.system.fast import simulate
from bishop_sw import container
from bishop_sw.export import export_files
from bishop_sw.graph import golden, storage
from bishop_sw.methods.pafs import features
from bishop_sw.models import ARCHITECTURES, build, make_spec
from rtl import SMALL

FIRMWARE = """
#include <stdio.h>
#include "pafs.h"
static uint8_t memory[%d];
int main(void) {
  float logits[PROGRAM_CLASSES];
  if (!fread(memory + PROGRAM.output_offset, PROGRAM.output_bytes, 1, stdin)) return 1;
  for (uint32_t index = 0; index < PROGRAM_BATCH; index++) {
    pafs_logits(memory, index, logits);
    fwrite(logits, sizeof logits, 1, stdout);
  }
}
"""


def logits_of(program, x, **options):
    return np.array([result.logits for result in bishop.run(program, x, **options)])


def test_the_command_gives_the_accuracy_that_its_program_has(cli, robust, bursts, tmp_path):
    model, program, other = tmp_path / "m", tmp_path / "p", tmp_path / "other.npy"
    options = ["--epochs", 4, "--limit", 45, "--weight-bits", 4, "--layers", "block.0.attn.q_lif"]
    facts = cli("robustify", robust.plain, "--data", robust.data, *options, "-o", model)
    assert {"clean", "mean", "worst"} <= facts["adapter"].keys() & facts["pafs"].keys()

    np.save(other, 9 * bursts(4, 7)[0])  # would give other scales, if it were used for them
    compiled = cli("compile", model, "--config", "small", "--calibrate", other, "-o", program)
    assert compiled["weight_bits"] == 4
    fitted, deployed = bishop.load_model(model).pafs.graph, bishop.Program.load(program).graph
    np.testing.assert_equal(storage.to_arrays(deployed), storage.to_arrays(fitted))
    found = cli("eval", program, "--data", robust.data, "--limit", 45)
    assert found["accuracy"] == facts["pafs"]["clean"]
    assert "readout of 'block.0.attn.q_lif'" in cli("list", program)["listing"]


def test_the_model_and_the_program_answer_with_the_head(robust):
    (x, y), result = robust.test, robust.result
    program = bishop.Program.load(robust.program)
    integers = logits_of(program, x) * program.graph.logit_scale
    assert np.mean(integers.argmax(1) == y) == result.pafs.clean > result.backbone.clean
    assert bishop.evaluate(program, robust.data).accuracy == result.pafs.clean

    with torch.no_grad():
        floats = bishop.load(robust.model)(torch.tensor(x).float()).numpy()
    assert np.corrcoef(floats.ravel(), integers.ravel())[0, 1] > 0.9
    assert bishop.evaluate(robust.model, robust.data).accuracy == np.mean(floats.argmax(1) == y)


@pytest.mark.parametrize("arch", [name for name in ARCHITECTURES if name.endswith("_dvs")])
def test_every_model_of_events_has_two_usual_layers(arch):
    network = build(make_spec(arch, width=16, heads=1))
    assert len(features.choose_layers(network, None)) == 2


@pytest.mark.parametrize("family", ["spikformer", "spikingformer", "maxformer"])
def test_the_readouts_are_the_features_and_rates_in_the_models_units(family, backbone, bursts):
    x, _ = bursts(30)
    model = bishop.robustify(backbone(family), data=bursts(30), epochs=1).model
    graph, head = model.pafs.graph, model.pafs.head
    evaluation = golden.evaluate(graph, x, keep=True)
    assert [name.split(".")[2] for name in head.layers] == ["attn", "mlp"]
    for path, readout, sums in zip(
        head.layers, graph.readouts[1:], evaluation.readouts[1:], strict=True
    ):
        assert sums.any()
        np.testing.assert_allclose(sums * readout.scale, evaluation.tensors[path].mean((3, 4)))
    pooled = torch.tensor(evaluation.readouts[0].mean(1) * graph.readouts[0].scale).float()
    on_host, on_chip = head.anchor.classifier(pooled), evaluation.logits * graph.logit_scale
    np.testing.assert_allclose(on_host, on_chip, atol=0.02 * np.abs(on_chip).max())


@pytest.mark.parametrize("change", [{"weight_bits": 4}, {"keep": 0.5}], ids=str)
def test_a_changed_backbone_is_quantized_anew_with_a_warning(robust, change, caplog):
    program = bishop.compile(robust.model, config=SMALL, calibrate=robust.data, limit=8, **change)
    assert "robustify last" in caplog.text
    assert bishop.evaluate(program, robust.data).accuracy > robust.result.backbone.clean


def test_estimates_count_the_readouts(robust):
    for found in bishop.estimate(robust.program), bishop.estimate(robust.model, config=SMALL):
        assert found.layers["block.0.mlp.mlp1_lif (readout)"] > 0


def test_training_drops_the_head_and_other_steps_are_refused(robust, bursts, caplog):
    assert bishop.train(robust.model, data=bursts(6), epochs=1).model.pafs is None
    assert "PAFS head is dropped" in caplog.text
    with pytest.raises(bishop.InputError, match="takes 6 frames"):
        bishop.load_model(robust.model, time_steps=4)


@pytest.mark.parametrize("kind", ["model", "program"])
def test_files_lose_nothing_and_a_head_that_does_not_fit_is_refused(robust, kind, tmp_path):
    path, copy = getattr(robust, kind), tmp_path / "copy"
    load = bishop.load_model if kind == "model" else bishop.Program.load
    bishop.save_model(load(path), copy) if kind == "model" else load(path).save(copy)
    _, header, arrays = container.read(path, kind)
    np.testing.assert_equal(container.read(copy, kind)[1:], (header, arrays))

    basis, deviation = "pafs.scaffolds.0.basis", "pafs.scaffolds.1.deviation"
    faults = [
        ({}, {basis: arrays[basis][1:]}),
        ({}, {basis: arrays[basis] * np.nan}),
        ({}, {deviation: arrays[deviation] * 0}),
        ({"layers": ["block.0.attn.proj_lif"]}, {}),
        ({"layers": ["head", "nothing"]}, {})
        if kind == "model"
        else ({}, {"readout_places.1": arrays["readout_places.1"] + 1000}),
    ]
    for facts, changed in faults:
        container.write(copy, kind, 1, header | {"pafs": header["pafs"] | facts}, arrays | changed)
        with pytest.raises(bishop.InputError, match=f"valid {kind}"):
            load(copy)


@pytest.mark.parametrize("options", [{"backend": "rtl"}, {"backend": "board", "port": "sim"}])
def test_every_backend_gives_the_golden_readouts_and_logits(robust, options):
    x = robust.test[0][:1]
    ((wanted,), (found,)) = (bishop.run(robust.program, x, **each) for each in ({}, options))
    assert found.logits == wanted.logits and len(found.readouts) == 3
    np.testing.assert_equal(found.readouts, wanted.readouts)


def test_verify_counts_the_readouts(robust):
    program, x = bishop.Program.load(robust.program), robust.test[0][:1]
    verdict = bishop.verify(program, x)
    assert verdict.mismatches == 0 and verdict.logits == logits_of(program, x).tolist()
    spikes = golden.evaluate(program.graph, x, keep=True).tensors
    assert verdict.compared == sum(spikes[name].size for name in program.places) + 3 + 3 * 6 * 16


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_exported_c_gives_the_corrected_logits_from_the_rtls_memory(robust, tmp_path):
    program = bishop.compile(robust.model, config=SMALL, calibrate=robust.data, batch=2)
    x = robust.test[0][:2]
    files = export_files(program, x, "top") | {"bishop.h": c_header().encode()}
    files["main.c"] = (FIRMWARE % program.executable.memory_bytes).encode()
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"]
    subprocess.run(["cc", *strict, "main.c", "-lm"], cwd=tmp_path, check=True)
    with simulate(program.executable) as system:
        output = system.run(program.pack(x)).output
    found = np.frombuffer(subprocess.check_output([tmp_path / "a.out"], input=output), "<f4")

    unit = program.graph.logit_scale
    np.testing.assert_allclose(found, logits_of(program, x).ravel() * unit, atol=unit)
    np.testing.assert_allclose(found, np.frombuffer(files["pafs_logits.bin"], "<f4"), atol=unit)
    layout = json.loads(files["program.json"])["output"]
    at = layout["sample_bytes"] + layout["class_bytes"]
    backbone_logit = int.from_bytes(output[at : at + 2], "little", signed=True)
    assert backbone_logit == golden.evaluate(program.graph, x).logits[1, 1]


def test_a_sweep_keeps_the_readouts_and_scores_the_corrected_answer(robust, tmp_path):
    files = f"[[models]]\nfile = '{robust.model}'\ndata = '{robust.data}'\n"
    spec = f'objectives = ["accuracy", "cycles"]\n{files}[[targets]]\nboard = "ulx3s-demo"'
    (tmp_path / "spec.toml").write_text(spec)
    (point,) = bishop.sweep(tmp_path / "spec.toml", tmp_path, jobs=1).points
    assert point.cycles == bishop.estimate(robust.program).cycles
    assert point.accuracy == bishop.evaluate(robust.program, robust.data).accuracy
    assert point.accuracy > bishop.evaluate(robust.plain, robust.data).accuracy
