"""Events as the field's simulators, cameras and data sets write them."""

import struct
import sys
from dataclasses import replace

import numpy as np
import pytest

from bishop_hw.errors import InputError
from bishop_sw.data import Preprocessing, open_dataset
from verification.fuzz import recordings
from verification.fuzz.data import hdf5, npy

EVENTS = [(5, 37, 1, 1), (70, 0, 100, 0), (4100, 319, 3, 1), (8_000_000, 9, 259, 0)]
T, X, Y, P = np.transpose(EVENTS)
CELLS = [[step, p, y, x] for step, (_, x, y, p) in enumerate(EVENTS)]
RULE = Preprocessing(kind="events", channels=2, height=260, width=346, time_steps=4)
SQUARE = replace(RULE, height=320, width=320)


def cells(folder, name, content, rule=RULE):
    (folder / name).write_bytes(content)
    return np.argwhere(open_dataset(folder / name, rule)[0][0]).tolist()


def text(top, line):
    return (top + "".join(line.format(t=t / 1e6, x=x, y=y, p=p) for t, x, y, p in EVENTS)).encode()


@pytest.mark.parametrize(
    ("top", "line"),
    [
        ("#!events.txt\n# It is time (s), x, y, polarity (0=off) as usual\n", "{t} {x} {y} {p}\n"),
        ("# It is time, x, y, polarity, signal/noise (1/0)\n#  more\n", "{t} {x} {y} {p} 1\n"),
        ("# One per line: y x timestamp(us) polarity(off/on=0/1)\n", "{y} {x} {t} {p}\n"),
        ("The columns are y, x, p, t\n", "{y},{x},{p},{t}\n"),
        ("# id t x y p\n", "7 {t} {x} {y} {p}\n"),
        ("# Made at 5 pm, for x, y and others\n", "{t} {x} {y} {p}\n"),
    ],
)  # fmt: skip
def test_a_remark_may_name_the_columns(tmp_path, top, line):
    assert cells(tmp_path, "a.txt", text(top, line)) == CELLS


@pytest.mark.parametrize("columns", [(T, X, Y, P), (X, Y, P, T / 1e3), (X, Y, T / 1e6, 2 * P - 1)])
def test_four_plain_columns(tmp_path, columns):
    table = np.stack(columns, axis=1)
    assert cells(tmp_path, "a.npy", npy(table)) == CELLS
    for source in table, [(table, 0)]:
        assert np.argwhere(open_dataset(source, RULE)[0][0]).tolist() == CELLS


def test_columns_that_could_be_either_are_refused():
    with pytest.raises(InputError, match="ambiguous"):
        open_dataset(np.ones((9, 4)), RULE)


@pytest.mark.parametrize("order", ["little", "legacy"])
@pytest.mark.parametrize("stated", [True, False])
def test_evt_2_1(tmp_path, order, stated):
    content = recordings.evt21(EVENTS, order)
    content = content if stated else content.replace(f"endianness={order};".encode(), b"")
    assert cells(tmp_path, "a.raw", content, SQUARE) == CELLS


def test_a_word_of_evt_2_1_holds_up_to_32_events(tmp_path):
    event = 1 << 60 | 64 << 43 | 7 << 32
    words = struct.pack("<3Q", event | 0b110, 8 << 60, event | 1 << 31 | 1)  # the first has no time
    found = cells(tmp_path, "a.raw", b"% evt 2.1\n" + words, replace(SQUARE, time_steps=1))
    assert found == [[0, 1, 7, 64], [0, 1, 7, 95]]


def test_aedat_2_with_no_chip(tmp_path):
    davis = b"#!AER-DAT2.0\r\n" + recordings.davis(EVENTS).split(b"346B\r\n")[1]
    assert cells(tmp_path, "a.aedat", davis) == CELLS
    assert (
        cells(tmp_path, "a.aedat", recordings.v2e(EVENTS), replace(RULE, first_row="top")) == CELLS
    )
    rows = [(y << 11 | x << 1 | p, t) for t, x, y, p in EVENTS]
    vga = recordings.v2e([]) + recordings.pack(">II", rows)
    assert cells(tmp_path, "a.aedat", vga, replace(RULE, height=480, width=640)) == CELLS


@pytest.mark.parametrize(
    "arrays",
    [
        {"events": np.array(EVENTS, np.uint32), "frame": np.zeros((2, 260, 346), np.uint8)},
        {"events/t": T, "events/x": X, "events/y": Y, "events/p": P, "t_offset": np.array(9)},
        {"left/ts": T / 1e6, "left/xs": X, "left/ys": Y, "left/ps": P == 1},
        {"CD/events": np.rec.fromarrays([X, Y, P, T], names="x,y,p,t")},
    ],
    ids=["v2e", "dsec", "columns", "metavision"],
)
def test_hdf5_recordings(tmp_path, arrays):
    assert cells(tmp_path, "a.h5", hdf5(arrays)) == CELLS


def test_hdf5_arrays_have_splits_and_names(tmp_path):
    x = np.arange(50, dtype=np.uint8).reshape(2, 5, 5)
    arrays = {"train/x": x[:1], "test/x": x, "test/y": np.array([b"b", b"a"], object)}
    (tmp_path / "a.hdf5").write_bytes(hdf5(arrays))
    data = open_dataset(tmp_path / "a.hdf5")
    assert [(sample.max(), label) for sample, label in data] == [(24, 1), (49, 0)]


def test_the_heidelberg_digits(tmp_path):
    arrays = {
        "spikes/times": [np.float16([0, 0.25, 1]), np.float16([])],
        "spikes/units": [np.uint16([699, 5, 7]), np.uint16([])],
        "labels": np.uint16([1, 0]),
        "extra/keys": np.array([b"zero", b"one"]),
    }
    (tmp_path / "shd_test.h5").write_bytes(hdf5(arrays))
    (tmp_path / "shd_train.h5").write_bytes(b"not read")
    rule = Preprocessing.for_shape("events", (2, 140), binning="time")
    x, y = open_dataset(tmp_path, replace(rule, class_names=("One", "Zero"))).take([0, 1])
    counts = rule.normalise(x).numpy()
    assert (counts.shape, y.tolist()) == ((2, 2, 140), [0, 1])
    assert np.argwhere(counts).tolist() == [[0, 0, 1], [0, 0, 139], [0, 1, 1]]
    assert open_dataset(tmp_path).preprocessing.network_shape == (16, 700)


def test_bad_hdf5_is_named(tmp_path, monkeypatch):
    table = np.array(EVENTS)
    with pytest.raises(InputError, match="left/events and in right/events"):
        cells(tmp_path, "a.h5", hdf5({"left/events": table, "right/events": table}))
    with pytest.raises(InputError, match="cut short"):
        cells(tmp_path, "a.h5", hdf5({"events": table})[:-9])
    spikes = bytearray(hdf5({"spikes/times": [np.ones(3)], "spikes/units": [np.ones(3)]}))
    heap = spikes.index(b"GCOL")
    spikes[heap + 16 : heap + 32] = bytes(16)  # on which the library would loop for ever
    with pytest.raises(InputError, match="heap"):
        cells(tmp_path, "a.h5", spikes)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"bishop-rtl\[hdf5\]"):
        cells(tmp_path, "a.h5", b"")
