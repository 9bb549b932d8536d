import gzip
import sys
import zipfile

import numpy as np
import pytest

from bishop_hw.errors import InputError
from bishop_sw.data import Preprocessing, open_dataset
from bishop_sw.data.events import recording
from bishop_sw.data.events.aedat import _decoder
from bishop_sw.data.events.formats import open_recording
from bishop_sw.data.storage import DiskEntry
from verification.fuzz.recordings import (
    EVENTS,
    aedat3,
    aedat4,
    dat,
    davis,
    dvs128,
    evt2,
    evt3,
    nmnist,
    pack,
)


def decode(path):
    chunks = open_recording(DiskEntry(path)).chunks()
    return [event for chunk in chunks for event in zip(*(c.tolist() for c in chunk), strict=True)]


def words(code, *values):
    return pack(code, zip(values))


FORMATS = {
    "a.bin": (nmnist, None),
    "dvs.aedat": (dvs128, (128, 128)),
    "davis.aedat": (davis, (260, 346)),
    "three.AEDAT": (aedat3, (128, 128)),
    "four.aedat4": (aedat4, (128, 128)),
    "a.dat": (dat, (240, 304)),
    "two.raw": (evt2, (480, 640)),
    "three.raw": (evt3, (720, 1280)),
}


@pytest.fixture(params=[1, 3, 1 << 16])
def any_chunk_size(request, monkeypatch):
    monkeypatch.setattr(recording, "CHUNK_EVENTS", request.param)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("count", [0, 1, 4])
def test_each_format_gives_its_events(tmp_path, any_chunk_size, name, count):
    encode, sensor = FORMATS[name]
    (tmp_path / name).write_bytes(encode(EVENTS[:count]))
    assert decode(tmp_path / name) == EVENTS[:count]
    assert open_recording(DiskEntry(tmp_path / name)).sensor == sensor


@pytest.mark.parametrize(
    ("name", "bits"),
    [("dvs.aedat", 32), ("three.AEDAT", 31), ("a.dat", 32), ("two.raw", 34), ("three.raw", 24)],
)
def test_clocks_run_on_past_their_overflow(tmp_path, any_chunk_size, name, bits):
    events = [(step * 2**bits // 5, 1, 2, 1) for step in range(12)]
    (tmp_path / name).write_bytes(FORMATS[name][0](events))
    assert decode(tmp_path / name) == events


def test_nmnist_overflow_marks_are_no_events(tmp_path, any_chunk_size):
    (tmp_path / "a.bin").write_bytes(nmnist([(1, 1, 1, 1), (0, 0, 240, 0), (2, 3, 4, 0)]))
    assert decode(tmp_path / "a.bin") == [(1, 1, 1, 1), (8194, 3, 4, 0)]


def test_evt3_vectors(tmp_path, any_chunk_size):
    stream = words("<H", 0x2001, 0x8001, 0x6005, 0x0007, 0x3810, 0x4801, 0x2003, 0x5F03, 0x4001)
    (tmp_path / "a.raw").write_bytes(b"% evt 3.0\n" + stream)
    expected = [(16, 1), (27, 1), (3, 0), (28, 1), (29, 1), (36, 1)]
    assert decode(tmp_path / "a.raw") == [(4101, x, 7, p) for x, p in expected]


def test_data_that_starts_like_a_header_line(tmp_path):
    events = [(10, 5, 140, 1)]
    header = davis([])[:-16]
    content = header + davis(events)[-8:]
    assert content[len(header)] == ord("#")
    (tmp_path / "a.aedat").write_bytes(content)
    assert decode(tmp_path / "a.aedat") == events


@pytest.mark.parametrize("name", FORMATS)
def test_a_cut_recording_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(FORMATS[name][0](EVENTS)[:-1])
    with pytest.raises(InputError, match=f"{name} is cut short"):
        decode(tmp_path / name)


NOISE = np.random.default_rng(0).bytes(4000)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.bin", NOISE, "not an N-MNIST recording"),
        ("a.aedat", NOISE, "no AEDAT version"),
        ("a.aedat", b"#!AER-DAT1.0\r\n", "is AEDAT 1.0"),
        ("a.aedat", b"#!AER-DAT2.0\r\n" + NOISE, "ambiguous"),
        ("a.aedat", b"#!AER-DAT2.0\r\n# AEChip: CochleaAMS1c\r\n", "addresses are unknown"),
        ("a.aedat", b"#!AER-DAT3.1\r\n#Format: RAW\r\n", "cut short"),
        ("a.aedat", aedat3([]) + bytes(28), "makes no sense"),
        ("a.aedat4", b"#!AER-DAT4.0\r\n" + NOISE, "cut short"),
        ("a.dat", NOISE, "no '%' header"),
        ("a.dat", b"% Version 2\n\x0e\x08", "type 14"),
        ("a.dat", dat([(0, 304, 0, 0)]), "305x1 pixels on a sensor of 304x240"),
        ("a.raw", b"% date 2020\n" + NOISE, "ambiguous"),
        ("a.raw", b"% evt 4.0\n", "encoded as evt4.0"),
        ("a.raw", b"% evt 2.0\n" + NOISE, "not of the encoding"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    rule = Preprocessing(kind="events", channels=2, height=8, width=8, time_steps=2)
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        open_dataset(tmp_path / name, rule)


def test_gzip(tmp_path):
    (tmp_path / "a.dat.gz").write_bytes(gzip.compress(dat(EVENTS)))
    assert decode(tmp_path / "a.dat.gz") == EVENTS


def test_cifar10_dvs_has_its_usual_splits_and_axes(tmp_path):
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        for number in range(10):
            (tmp_path / f"{name}/cifar10_{name}_{number}.aedat").write_bytes(
                dvs128([(0, number, 20, 1)])
            )
    rule = Preprocessing(
        kind="events", channels=2, height=128, width=128, time_steps=1, dvs128_axes="spikingjelly"
    )
    assert len(open_dataset(tmp_path, rule, split="train")) == 18
    cells = [(np.argwhere(x).tolist(), y) for x, y in open_dataset(tmp_path, rule)]
    assert cells == [([[0, 0, 118, 107]], 0), ([[0, 0, 118, 107]], 1)]


@pytest.mark.parametrize(
    ("name", "count", "size"),
    [
        ("tonic_sample_nmnist.bin", 4_325, (34, 34)),
        ("tonic_sample.aedat4", 111_954, (240, 320)),
        ("tonic_sample_ncars.dat", 2_009, (42, 78)),
        ("expelliarmus_evt2_sample.raw", 539_481, (480, 640)),
        ("expelliarmus_evt3_sample.raw", 219_596, (720, 1280)),
        ("expelliarmus_evt3_sample.npy", 219_596, (720, 1280)),
        ("jaer_MovingDarkBox.aedat", 489_834, (128, 128)),
    ],
)
@pytest.mark.parametrize("binning", ["count", "time"])
def test_real_recordings_keep_every_event(shared, name, count, size, binning):
    data = open_dataset(shared / "data/events" / name)
    assert data.derive_preprocessing(time_steps=4, binning=binning).shape == (4, 2, *size)
    assert data[0][0].sum() + sum(data.clipped_events.values()) == count


def test_evt3_agrees_with_another_decoder(shared):
    t, x, y, p = np.transpose(decode(shared / "data/events/expelliarmus_evt3_sample.raw"))
    other = np.load(shared / "data/events/expelliarmus_evt3_sample.npy")
    assert np.array_equal([x, y, p], [other["x"], other["y"], other["p"]])
    # That decoder adds 4096 us whenever TIME_LOW steps back, on top of what TIME_HIGH says.
    assert np.array_equal(t % 4096, other["t"] % 4096)
    assert (t[0], t[-1]) == (11_718_656, 11_727_457)


def test_aedat4_in_a_zip_and_cut(shared, tmp_path):
    content = (shared / "data/events/tonic_sample.aedat4").read_bytes()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.aedat4", content)
    assert open_dataset(tmp_path / "a.zip")[0][0].sum() == 111_954
    first_packet = 18 + int.from_bytes(content[14:18], "little")
    garbled = content[: first_packet + 8] + bytes(64) + content[first_packet + 72 :]
    for broken in (content[:20], content[:first_packet], content[:400_000], garbled):
        (tmp_path / "cut.aedat4").write_bytes(broken)
        with pytest.raises(InputError, match=r"cut\.aedat4 is cut short"):
            decode(tmp_path / "cut.aedat4")


def test_the_nmnist_archive(shared):
    archive = shared / "data/nmnist/nmnist_1100.zip"
    data = open_dataset(archive)
    assert (len(data), data.class_count, data.shape) == (100, 10, (16, 2, 34, 34))
    with zipfile.ZipFile(archive) as members:
        for index, (x, y) in enumerate(data):
            member = data.name(index).removeprefix(f"{archive}/")
            assert member.startswith(f"Test/{y}/")
            assert x.sum() == members.getinfo(member).file_size // 5
    assert len(open_dataset(archive, split="train")) == 1000


def test_without_the_aedat_package_its_files_are_refused_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "aedat", None)
    with (
        pytest.raises(InputError, match="needs the extra `aedat`"),
        _decoder(tmp_path / "a.aedat4"),
    ):
        pass
