"""ECP and Uncert on transformers that are known only by their traces."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import bishop
from bishop.cli import main
from bishop_hw.errors import InputError
from bishop_sw.models import LIF
from own_networks import IMAGES, PIXELS, T, assert_same_logits, tokens


def spiking():
    return nn.Sequential(nn.Linear(8, 8), LIF(T, threshold=0.21))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fire, self.q, self.k, self.v, self.mlp = (spiking() for _ in range(5))
        self.after, self.out = LIF(T, threshold=0.1), nn.Linear(8, 8)

    def forward(self, x):
        s = self.fire(x)
        q, k, v = (f(s).unflatten(2, (2, 4)).transpose(1, 2) for f in (self.q, self.k, self.v))
        x = x + self.out(self.after((q @ k.mT @ v / 8).transpose(1, 2).flatten(2)))
        return x + self.mlp(x)


class Transformer(nn.Module):
    """With `keep`, it is Uncert before its last block, from the method's definition."""

    def __init__(self, keep=None):
        super().__init__()
        torch.manual_seed(0)
        self.keep, self.stem = keep, nn.Conv2d(2, 8, 3, padding=1)
        self.blocks = nn.Sequential(Block(), Block())
        self.last, self.head = LIF(T, threshold=0.31), nn.Linear(8, 5)
        self.head.weight.data *= 8  # so that rounding reorders no scores

    def forward(self, x):
        x = self.blocks[0](tokens(self.stem(x.repeat(T, 1, 1, 1))))
        if self.keep is None:
            x = self.blocks[1](x)
        else:
            u = (5 / (F.softplus(self.head(self.last(x))) + 1).sum(2)).unflatten(0, (T, -1))
            order = (u.mean(0) + 0.9 * u.std(0, correction=0)).argsort(descending=True, stable=True)
            x = x.take_along_dim(order.repeat(T, 1)[..., None], 1)
            x = torch.cat([self.blocks[1](x[:, : self.keep]), x[:, self.keep :]], 1)
        return self.head(self.last(x).mean(1)).unflatten(0, (T, -1)).mean(0)


def test_uncert_finds_the_blocks_and_the_head(tmp_path):
    model = bishop.prune(Transformer(), keep=0.5, preprocessing=IMAGES).model
    assert model.pruning.keep == {"blocks.1": 0.5}
    bishop.save_model(model, tmp_path / "own.model")
    model, batch = bishop.load_model(tmp_path / "own.model"), IMAGES.normalise(PIXELS)
    torch.testing.assert_close(model.network(batch), Transformer(12)(batch))
    assert not torch.allclose(Transformer(12)(batch), Transformer()(batch))
    assert_same_logits(model)
    with pytest.raises(InputError, match=r"Choose from blocks\.0, blocks\.1"):
        bishop.prune(model, keep={"stem": 0.5})


def test_a_last_block_that_needs_the_grid_is_refused():
    network = Transformer()
    network.blocks[1].mlp.register_forward_hook(
        lambda _, __, y: tokens(F.max_pool2d(y.mT.unflatten(2, (6, 4)), 3, 1, 1))
    )
    with pytest.raises(InputError, match="pointwise layers"):
        bishop.prune(network, keep=0.5, preprocessing=IMAGES)


def test_ecp_takes_attention_that_is_spelled_out():
    model = bishop.prune(Transformer(), ecp={"blocks.1": 3}, preprocessing=IMAGES).model
    batch = IMAGES.normalise(PIXELS)
    assert list(model.pruning.ecp.values()) == [(3, 3)]
    assert not torch.allclose(model.network(batch), Transformer()(batch))
    assert_same_logits(model)


def test_a_module_and_its_file_have_one_estimate(tmp_path):
    bishop.save_model(Transformer(), tmp_path / "own.model", preprocessing=IMAGES)
    of_module = bishop.estimate(Transformer(), config="small", preprocessing=IMAGES)
    assert of_module.cycles == bishop.estimate(tmp_path / "own.model", config="small").cycles > 0


def test_every_command_takes_the_file_of_a_module(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", x=PIXELS, y=np.arange(len(PIXELS)))
    bishop.save_model(Transformer(), "own.model", preprocessing=IMAGES, example="data.npz")
    Path("sweep.toml").write_text(
        'objectives = ["cycles", "accuracy"]\nmodels = { file = "own.model", data = "data.npz" }\n'
        'targets.config = "small"\naxes = { keep = [0.5, 1], ecp = 2 }'
    )
    for command in (
        "eval own.model --data data.npz",
        "activity own.model --data data.npz",
        "estimate own.model --config small",
        "sweep sweep.toml -o sweep --jobs 1",
        "compile own.model --config small --calibrate data.npz --ecp 2 --keep 0.5 -o own.program",
        "report . --data data.npz",
    ):
        assert main([*command.split(), "--json"]) == 0, capsys.readouterr()
        facts = json.loads(capsys.readouterr().out)
        assert all(point["status"] == "ok" for point in facts.get("points", ()))
    assert not facts["skipped"] and "own.model in floats" in Path(facts["html"]).read_text()
