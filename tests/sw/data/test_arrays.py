import gzip
import pickle
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from bishop_hw.errors import InputError
from bishop_sw.data import Preprocessing, open_dataset

RGB = Preprocessing(kind="image", channels=3, height=6, width=8, mean=(0.5, 0.4, 0.3), std=(0.2,))
FRAMES = Preprocessing(kind="events", channels=2, height=6, width=8, time_steps=3)
X = np.random.default_rng(0).integers(0, 256, (5, 3, 6, 8), np.uint8)
Y = np.array([3, 0, 1, 2, 3])
LAST = X.transpose(0, 2, 3, 1)
COUNTS = np.random.default_rng(1).integers(0, 9, (5, 3, 2, 6, 8), np.uint8)
CIFAR = np.random.default_rng(2).integers(0, 256, (5, 3, 32, 32), np.uint8)


def assert_holds(dataset, x, y=Y):
    found_x, found_y = map(np.concatenate, zip(*dataset.batches(2), strict=True))
    np.testing.assert_array_equal(found_x, x, strict=True)
    np.testing.assert_array_equal(found_y, y, strict=True)


def idx(array):
    header = struct.pack(f">2xBB{array.ndim}I", 0x08, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("rule", [None, RGB])
@pytest.mark.parametrize(
    "x",
    [X, LAST, np.asfortranarray(LAST), X.astype(">i4"), X / 255, np.float16(X / 255), X * 1.0],
    ids=["first", "last", "fortran", "big-endian", "unit", "half", "float"],
)
def test_npz_forms_read_alike(tmp_path, save, rule, x):
    save(tmp_path / "a.npz", x=x, y=Y)
    assert_holds(open_dataset(tmp_path / "a.npz", rule), X)


@pytest.mark.parametrize("y", [Y[:, None], np.eye(4)[Y], Y * 1.0, np.uint8(Y)])
def test_label_forms_read_alike(tmp_path, y):
    np.savez(tmp_path / "a.npz", images=LAST, labels=y, classes=list("abcde"))
    data = open_dataset(tmp_path / "a.npz", limit=2)
    assert_holds(data, X[:2], Y[:2])
    assert (data.class_names, data.name(1)) == (tuple("abcde"), f"{tmp_path}/a.npz[1]")


@pytest.mark.parametrize(("x", "count"), [(X, 5), (LAST, 5), (X[0], 1), (LAST[0], 1)])
def test_npy_holds_one_image_or_many(tmp_path, x, count):
    np.save(tmp_path / "a.npy", x)
    assert_holds(open_dataset(tmp_path / "a.npy", RGB), X[:count], np.full(count, -1))


def test_splits_by_name(tmp_path):
    arrays = {"x_train": X, "y_train": Y, "x_test": X[3:], "y_test": Y[3:]}
    np.savez(tmp_path / "a.npz", **arrays)
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    for source in (tmp_path / "a.npz", tmp_path):
        assert_holds(open_dataset(source), X[3:], Y[3:])
        assert_holds(open_dataset(source, default_split="train"), X)


@pytest.mark.parametrize(
    ("arrays", "rule", "cause"),
    [
        ({"x": X, "y": Y[:4]}, None, "5 samples and 4 labels"),
        ({"x": X, "y": Y + 0.5}, None, "label 3.5"),
        ({"x": X, "y": Y * 1j}, None, "labels of type"),
        ({"a": X, "b": Y}, None, "no array `x` .it has a, b"),
        ({"images": X, "data": X}, None, "ambiguous"),
        ({"x": X[:0]}, None, "no samples"),
        ({"x": np.array([{}])}, None, "pickled"),
        ({"x": X - 9.5}, RGB, "not pixels"),
        ({"x": X * np.nan}, RGB, "not pixels"),
        ({"x": X * np.int16(2)}, RGB, "not pixels"),
        ({"x": np.zeros((99, 4))}, RGB, "takes images"),
        ({"x": COUNTS}, RGB, "takes images"),
        ({"x": LAST}, FRAMES, "takes event counts"),
        ({"x": COUNTS[:, :2]}, FRAMES, "already binned"),
        ({"x": COUNTS / 8}, FRAMES, "not whole"),
    ],
)
def test_a_bad_npz_is_named(tmp_path, arrays, rule, cause):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=rf"bad\.npz.*{cause}"):
        open_dataset(tmp_path / "bad.npz", rule)


def test_ambiguous_axes_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", X[0])
    with pytest.raises(InputError, match="could be N,H,W or C,H,W"):
        open_dataset(tmp_path / "a.npy")


def test_a_flipped_bit_in_an_npz_is_noticed(tmp_path):
    np.savez(tmp_path / "a.npz", x=CIFAR.repeat(4, axis=0))
    content = bytearray((tmp_path / "a.npz").read_bytes())
    content[50_000] ^= 1
    (tmp_path / "a.npz").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        open_dataset(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a-idx3-ubyte", "a-idx3-ubyte.gz"])
@pytest.mark.parametrize("kept", [0.0, 0.02, 0.5, 0.99])
def test_a_cut_file_is_named(tmp_path, name, kept):
    np.save(tmp_path / "a.npy", X)
    np.savez(tmp_path / "a.npz", x=X)
    (tmp_path / "a-idx3-ubyte").write_bytes(idx(X[:, 0]))
    (tmp_path / "a-idx3-ubyte.gz").write_bytes(gzip.compress(idx(X[:, 0])))
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(InputError, match=f"{name} is (cut short|damaged)"):
        open_dataset(tmp_path / name)


def test_event_counts_above_255_are_reported(tmp_path, caplog):
    counts = COUNTS.astype(np.int32)
    counts[1, 0, 0, 0, 0] = 300
    np.savez(tmp_path / "a.npz", x=counts, y=Y)
    data = open_dataset(tmp_path / "a.npz", FRAMES)
    assert_holds(data, np.uint8(counts.clip(0, 255)))
    assert data.clipped_events == {data.name(1): 45}
    assert "a.npz[1] has event counts up to 300" in caplog.text


def test_class_folders_of_binned_frames(tmp_path):
    for label, frames in enumerate(COUNTS):
        (tmp_path / str(label)).mkdir()
        np.savez_compressed(tmp_path / f"{label}/a.npz", frames=frames * 1.0)
    assert_holds(open_dataset(tmp_path), COUNTS, np.arange(5))


def test_idx(tmp_path):
    (tmp_path / "train-images.idx3-ubyte").write_bytes(idx(X[:, 0]))
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(idx(Y))
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(idx(X[:2, 1]))
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(X[:2, 1])))
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(Y[:2])))
    assert_holds(open_dataset(tmp_path), X[:2, 1:2], Y[:2])
    assert_holds(open_dataset(tmp_path, split="train"), X[:, :1])
    assert_holds(open_dataset(tmp_path / "train-images.idx3-ubyte"), X[:, :1])


@pytest.mark.parametrize(
    ("name", "label_columns"), [("test_batch.bin", [Y]), ("test.bin", [Y, Y + 90])]
)
def test_cifar_binary(tmp_path, name, label_columns):
    content = np.uint8(np.column_stack([*label_columns, CIFAR.reshape(5, -1)])).tobytes()
    (tmp_path / name).write_bytes(content)
    assert_holds(open_dataset(tmp_path), CIFAR, label_columns[-1])
    assert_holds(
        open_dataset((tmp_path / name).rename(tmp_path / "a.bin")), CIFAR, label_columns[-1]
    )
    (tmp_path / "test_batch.bin").write_bytes(content[:-7])
    with pytest.raises(InputError, match=r"test_batch\.bin is cut short"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_pickles(tmp_path, protocol):
    contents = {
        "data_batch_1": {b"data": CIFAR[:2].reshape(2, -1), b"labels": Y[:2].tolist()},
        "data_batch_2": {"data": CIFAR[2:].reshape(3, -1), "labels": list(Y[2:])},
        "test_batch": {b"data": CIFAR[:1].reshape(1, -1), b"fine_labels": Y[:1]},
        "batches.meta": {b"label_names": [b"a", b"b", b"c", b"d"]},
    }
    (tmp_path / "cifar-10-batches-py").mkdir()
    for name, content in contents.items():
        (tmp_path / "cifar-10-batches-py" / name).write_bytes(pickle.dumps(content, protocol))
    assert_holds(open_dataset(tmp_path, split="train"), CIFAR)
    assert_holds(open_dataset(tmp_path), CIFAR[:1], Y[:1])
    assert open_dataset(tmp_path).class_names == tuple("abcd")


def test_a_cifar_pickle_from_python_2(tmp_path):
    (tmp_path / "test_batch").write_bytes(
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00"
        + CIFAR[0].tobytes()
        + b"tbU\x06labels]K\x03au."
    )
    assert_holds(open_dataset(tmp_path), CIFAR[:1], Y[:1])


def test_a_pickle_runs_no_code(tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "test_batch").write_bytes(pickle.dumps({b"data": Toucher()}))
    with pytest.raises(InputError, match=r"test_batch .* asks to run pathlib"):
        open_dataset(tmp_path)
    assert not (tmp_path / "ran").exists()


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return zip(torch.tensor(X), Y, strict=True)


@pytest.mark.parametrize(
    "source",
    [
        torch.utils.data.TensorDataset(torch.tensor(X) / 255, torch.tensor(Y)),
        torch.utils.data.TensorDataset(RGB.normalise(X), torch.tensor(Y)),
        [(Image.fromarray(x), int(y)) for x, y in zip(LAST, Y, strict=True)],
        [{"image": x, "label": y} for x, y in zip(LAST, Y, strict=True)],
        Stream(),
        (torch.tensor(X), Y),
        (X, Y.tolist()),
    ],
    ids=["unit", "normalised", "pillow", "dictionaries", "iterable", "pair", "listed labels"],
)
def test_python_sources(source):
    data = open_dataset(source, RGB)
    assert_holds(data, X)
    assert data.class_count == 4


def test_another_normalisation_is_refused():
    with pytest.raises(InputError, match="not pixels"):
        open_dataset(torch.utils.data.TensorDataset(RGB.normalise(X) * 0.9), RGB)


def test_shuffling_keeps_labels_with_their_samples():
    x, y = next(open_dataset((X, np.arange(5))).batches(5, shuffle=np.random.default_rng(0)))
    assert sorted(y) == [0, 1, 2, 3, 4] != y.tolist()
    assert (x == X[y]).all()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_memory_stays_far_below_the_data(tmp_path, save):
    save(tmp_path / "a.npz", x=np.ones((2500, 128, 128), np.uint8))
    tracemalloc.start()
    try:
        total = sum(int(x.sum()) for x, _ in open_dataset(tmp_path / "a.npz").batches(16))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == 2500 * 128 * 128
    assert peak < total / 6
