"""Where the three splits come from, and what is refused."""

from dataclasses import replace

import numpy as np
import pytest
from torch import nn

import bishop
from bishop_sw import embedded
from bishop_sw.methods.pafs import features
from bishop_sw.methods.pafs.splits import open_splits
from bishop_sw.training import hold_out


def indices(backbone, data, **options):
    splits = open_splits(data, backbone().preprocessing, 3, **options)
    return {name: split.indices.tolist() for name, split in splits.items()}


def test_what_is_held_out_is_what_training_holds_out(backbone, bursts):
    for count in range(100, 105):
        found = indices(backbone, bursts(count), seed=3)
        assert found["test"] == hold_out(count, 0.2, 3)[1].tolist()
        assert found["training"] == hold_out(count, 0.4, 3)[0].tolist()
    found = indices(backbone, bursts(100), test_data=bursts(9, 1), validation=15)
    assert found["validation"] == hold_out(100, 15)[1].tolist()


@pytest.mark.parametrize("seed", range(4))
def test_a_class_of_three_gets_one_in_each_split(backbone, bursts, seed):
    x, y = bursts(40)
    y = np.where(np.arange(40) < 3, 2, y % 2)
    for chosen in indices(backbone, (x, y), seed=seed).values():
        assert np.count_nonzero(y[chosen] == 2) == 1


def test_a_lone_val_split_is_the_test(backbone, bursts, tmp_path):
    (x, y), (x_val, y_val) = bursts(50), bursts(7, 1)
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_val=x_val, y_val=y_val)
    assert [*map(len, indices(backbone, tmp_path / "d.npz").values())] == [40, 10, 7]


def test_a_damaged_split_is_not_taken_for_a_missing_one(backbone, bursts, tmp_path):
    x, y = bursts(50)
    np.savez(tmp_path / "train.npz", x=x, y=y)
    (tmp_path / "test.npz").write_bytes(b"PK cut short")
    with pytest.raises(bishop.InputError, match=r"test\.npz"):
        indices(backbone, tmp_path)


def test_static_images_are_refused(cli, tmp_path):
    command = ["robustify", embedded.MODEL, "--data", embedded.TEST_IMAGES, "-o", tmp_path / "m"]
    assert "static images" in cli(*command, code=2)["error"]
    assert not any(tmp_path.iterdir())


def refusals(bursts):
    x, y = bursts(60)
    twice = np.concatenate([x, x]), np.concatenate([y, y])
    return {
        "takes event counts": {"data": embedded.TEST_IMAGES},
        "no labels": {"data": x},
        "Too few samples: 12 for training": {"data": bursts(12)},
        "Too few samples: 3 for test": {"test_data": bursts(3, 1)},
        "Too few samples: 3 for validation": {"validation": 1},
        "validation is 0": {"validation": 0},
        "no training samples of class 1": {"data": (x[y != 1], y[y != 1])},
        "no validation samples of class 0, 2": {"val_data": (bursts(9, 1)[0], np.ones(9, int))},
        "labels up to 3": {"data": (x, y + 1)},
        r"training and test splits overlap: x\[5\] and x\[0\]": {"test_data": (x[5:], y[5:])},
        "validation and test splits overlap": {"val_data": bursts(9, 1), "test_data": bursts(9, 1)},
        "splits overlap": {"data": twice},
        "Leave out validation": {"val_data": bursts(9, 1), "validation": 0.1},
        "one or more of .*block.0.mlp.mlp2_lif": {"layers": ["block.0.mlp"]},
        "epochs is 0": {"epochs": 0},
        "seed is -1": {"seed": -1},
        "Give 4 or 8": {"weight_bits": 5},
    }


def test_unfit_data_and_settings_are_refused_with_the_reason(backbone, bursts):
    for reason, options in refusals(bursts).items():
        with pytest.raises(bishop.InputError, match=reason):
            bishop.robustify(backbone(), **{"data": bursts(60)} | options)


def test_an_unknown_module_and_too_much_data_are_refused(backbone, bursts, monkeypatch):
    own = replace(backbone(), network=nn.Sequential(backbone().network), spec=None)
    with pytest.raises(bishop.InputError, match="module of your own"):
        bishop.robustify(own, data=bursts(60))
    monkeypatch.setattr(features, "MAX_BYTES", 50 * 4 * 6 * 48 * 2)
    with pytest.raises(bishop.InputError, match=r"60 samples .* holds 50"):
        bishop.robustify(backbone(), data=bursts(60))
