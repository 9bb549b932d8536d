"""Writes the files of today's format versions: `python tests/formats/make.py`.

It replaces none. Once a version is released its files stay as they are, for good.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import bishop
from bishop.sweeping import results as sweep_format
from bishop_sw.compiler import program as program_format
from bishop_sw.methods.probe import folder as probe_format
from bishop_sw.models import model as model_format
from bishop_sw.models.pruning import Pruning

HERE = Path(__file__).parent
SIZES = {"depth": 1, "heads": 2, "mlp_ratio": 1, "classes": 3, "time_steps": 3}
MODEL, PROGRAM = f"v{model_format.VERSION}.model", f"v{program_format.VERSION}.program"


def main():
    names = ("ant", "bee", "fly")
    made = bishop.workload("spikformer_cifar", width=8, image_size=12, class_names=names, **SIZES)
    pruning = Pruning(ecp={"block.0.attn.core": (2, 1)}, keep={"block.0": 0.7})
    model = replace(made.model, weight_bits=8, pruning=pruning)
    write_network("", model, made.inputs, config="small", batch=2)
    write_network("pafs.", *with_pafs(), board="ulx3s-25f")
    write_traced(HERE / f"traced.{MODEL}")
    with TemporaryDirectory() as scratch:
        if not (path := HERE / f"v{probe_format.VERSION}.scorer").exists():
            write_scorer(path, Path(scratch))
        if not (path := HERE / f"v{sweep_format.FORMAT_VERSION}.results").exists():
            write_results(path, Path(scratch))


def write_network(prefix, model, inputs, **target):
    if not (path := HERE / f"{prefix}inputs.npy").exists():
        np.save(path, inputs[:2])
    x = np.load(path)
    if not (path := HERE / f"{prefix}{MODEL}").exists():
        bishop.save_model(model, path)
        with torch.no_grad():
            logits = bishop.load(path).double()(model.preprocessing.normalise(x).double())
        note(path, logits=logits.numpy().round(8).tolist())
    if not (path := HERE / f"{prefix}{PROGRAM}").exists():
        program = bishop.compile(model, calibrate=inputs, **target)
        program.save(path)
        note(path, logits=[result.logits for result in bishop.run(program, x)])


class Own(torch.nn.Module):
    """Has most kinds of layer that a traced network can."""

    def __init__(self):
        super().__init__()
        self.stem, self.head = torch.nn.Conv2d(3, 4, 3, 3), torch.nn.Linear(4, 3)
        self.code, self.gains = torch.randn(4, 4, 4), torch.tensor([2.0, 1.0]).view(2, 1, 1, 1, 1)
        self.a, self.b = bishop.LIF(2, threshold=0.1), bishop.LIF(2, reset="subtract")
        self.attention = bishop.SelfAttention(2)

    def forward(self, x):
        s = self.a((self.stem(x) * self.gains + self.code).flatten(0, 1))
        s = s * self.b(s.sum((2, 3), keepdim=True) / 3)
        y = torch.nn.functional.pad(self.attention(s, s, s), (1, 0, 1, 0), value=0.7)
        y = torch.nn.functional.max_pool2d(y, 2, 1).clamp(0, 4).round()
        return self.head(y.mean((2, 3))).unflatten(0, (2, -1))


def write_traced(path):
    if not path.exists():
        torch.manual_seed(0)
        rule, network = bishop.load_model(HERE / MODEL).preprocessing, Own()
        bishop.save_model(network, path, preprocessing=rule)
        logits = network(rule.normalise(np.load(HERE / "inputs.npy"))).mean(0)
        note(path, logits=logits.tolist())


def with_pafs():
    """The class is the step that has a burst of events."""
    y = np.arange(150) % 3
    rates = np.where(np.arange(3) == y[:, None], 1.5, 0.1)[..., None, None, None]
    x = np.random.RandomState(0).poisson(rates, (len(y), 3, 2, 17, 4)).astype(np.uint8)
    sizes = SIZES | {"width": 8, "image_size": (17, 4)}
    made = bishop.workload("spikingformer_dvs", firing_rate=0.35, data=x[:16], **sizes)
    return bishop.robustify(made.model, data=(x, y), epochs=40).model, x


def write_scorer(path, scratch):
    x = np.random.RandomState(0).randint(256, size=(60, 12, 12, 3), dtype=np.uint8)
    options = {"block": "block.0", "controls": False, "epochs": 1, "out": scratch / "probe"}
    found = bishop.probe(HERE / MODEL, data=(x, np.arange(60) % 3), **options)
    shutil.copy(scratch / "probe" / probe_format.SCORER, path)
    note(path, weights=found.scorer.weights)


def write_results(folder, scratch):
    """What `bishop report` reads."""
    x = np.load(HERE / "inputs.npy")
    np.save(scratch / "x.npy", x)
    for name in (MODEL, PROGRAM):
        shutil.copy(HERE / name, scratch)
    (scratch / "sweep.toml").write_text(
        f'[[models]]\nfile = "{MODEL}"\ndata = "x.npy"\n'
        '[[targets]]\nconfig = "small"\naxes.dense_lanes = [1, 2, 4]\n'
    )
    bishop.sweep(scratch / "sweep.toml", scratch, jobs=1)
    bishop.synthesize(scratch, config="demo", top="stratifier")
    bishop.report(scratch, data=(x, [0, 1]))
    folder.mkdir()
    for name in ("sweep.json", "report.json", f"{PROGRAM}.measured.json"):
        (folder / name).write_text(json.dumps(json.loads((scratch / name).read_text())) + "\n")


def note(path, **facts):
    path.with_name(f"{path.name}.json").write_text(json.dumps(facts) + "\n")


if __name__ == "__main__":
    main()
