"""No value is rescaled, turned or lumped together without a word."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from bishop_hw.errors import InputError
from bishop_sw.data import Preprocessing, open_dataset
from verification.fuzz import recordings
from verification.fuzz.data import deep_colour

GREY = Preprocessing(kind="image", channels=1, height=6, width=6)
FRAMES = Preprocessing(kind="events", channels=2, height=128, width=128, time_steps=4)
PIXELS = np.linspace(0, 255, 36).astype(np.uint8).reshape(6, 6)


@pytest.mark.parametrize(
    ("bits", "dtype", "suffix"),
    [(8, "u2", "png"), (12, "u2", "png"), (16, "u2", "png"), (10, "i4", "tif"), (31, "i4", "tif")],
)
def test_deep_pictures_share_the_depth_that_they_use(tmp_path, caplog, bits, dtype, suffix):
    for name, pixels in ("dark", PIXELS // 16), ("light", PIXELS):
        Image.fromarray(pixels.astype(dtype) << bits - 8).save(tmp_path / f"{name}.{suffix}")
    assert np.array_equal(
        open_dataset(tmp_path, GREY).take([0, 1])[0][:, 0], [PIXELS // 16, PIXELS]
    )
    assert (f"assumed {bits}-bit" in caplog.text) == (bits != 16)
    rule = open_dataset(tmp_path).derive_preprocessing()
    assert np.array_equal(open_dataset(tmp_path / f"dark.{suffix}", rule)[0][0][0], PIXELS // 16)


def test_deep_colour_keeps_its_low_bytes(tmp_path):
    pixels = np.stack([PIXELS, PIXELS.T, 255 - PIXELS])
    (tmp_path / "a.png").write_bytes(deep_colour(pixels.transpose(1, 2, 0).astype(np.uint16) << 4))
    assert np.array_equal(open_dataset(tmp_path)[0][0], pixels)
    with pytest.raises(InputError, match="up to 4080, over 10 bits"):
        open_dataset(tmp_path, replace(GREY, pixel_bits=10))


def test_features_are_not_taken_for_pixels(caplog):
    values = np.random.default_rng(0).uniform(0, 20, (3, 6, 6))
    with pytest.raises(InputError, match=r'not pixels.*"features"'):
        open_dataset(values, GREY)
    for doubtful in values.round(), values.astype(int), 12 * values:
        caplog.clear()
        open_dataset(doubtful, GREY)
        assert "taken for pixels" in caplog.text


def test_each_channel_of_features_has_its_own_range(caplog):
    random = np.random.default_rng(0)
    signed, far, counts = (
        random.normal(size=(50, 9)),
        random.uniform(1000, 1001, (50, 9)),
        random.integers(0, 21, (50, 9)),
    )
    values = np.stack([signed, far, counts, 0 * far], axis=1)
    values[0, 0, 0] = 0
    data = open_dataset(values, Preprocessing.for_shape("features", (4, 9)))
    rule = Preprocessing.from_dict(data.preprocessing.to_dict())
    errors = np.abs(rule.normalise(data.take(range(50))[0]).numpy() - values)
    assert (errors.max((0, 2)) < [np.ptp(signed) / 500, 1 / 450, 1e-5, 1e-5]).all()
    assert errors[0, 0, 0] < 1e-5 and not caplog.text
    assert open_dataset(values * 2, rule)[0][0][1].min() == 255
    assert "clipped" in caplog.text
    with pytest.raises(InputError, match=r"C,W = \(4, 9\)"):
        open_dataset(values.transpose(0, 2, 1), rule)
    with pytest.raises(InputError, match="NaN"):
        open_dataset(values * np.nan, rule)


@pytest.mark.parametrize(
    ("spelling", "collapsed"),
    [(str, False), ("{:.5E}".format, True), (lambda t: np.float32(t / 1e6), True)],
    ids=["whole", "spreadsheet", "float32"],
)
def test_collapsed_times_are_said(tmp_path, caplog, spelling, collapsed):
    times = range(1605537493000654, 1605537494000654, 10_000)
    (tmp_path / "a.csv").write_text("t,x,y,p\n" + "".join(f"{spelling(t)},1,2,1\n" for t in times))
    open_dataset(tmp_path, replace(FRAMES, binning="time"))
    assert ("a.csv has only 1 different time(s)" in caplog.text) == collapsed


def test_times_that_count_steps_have_not_collapsed(caplog):
    events = {"t": np.arange(400) // 100, "x": [1] * 400, "y": [2] * 400, "p": [1] * 400}
    assert (
        open_dataset(events, replace(FRAMES, binning="time"))[0][0][:, 1, 2, 1].tolist()
        == [100] * 4
    )
    assert not caplog.text


@pytest.mark.parametrize(
    ("first_row", "rows"), [("stored", [5, 5]), ("top", [122, 5]), ("bottom", [5, 122])]
)
def test_aedat_2_counts_rows_from_the_bottom(tmp_path, caplog, first_row, rows):
    (tmp_path / "2.aedat").write_bytes(recordings.dvs128([(0, 9, 5, 1)]))
    (tmp_path / "3.aedat").write_bytes(recordings.aedat3([(0, 9, 5, 1)]))
    data = open_dataset(tmp_path, replace(FRAMES, first_row=first_row))
    assert [np.argwhere(x)[0, 2:].tolist() for x, _ in data] == [[row, 9] for row in rows]
    assert ("--first-row top" in caplog.text) == (first_row == "stored")


def test_stored_models_keep_their_rows_and_new_ones_count_from_the_top(tmp_path):
    assert "first_row" not in FRAMES.to_dict()
    assert Preprocessing.from_dict(FRAMES.to_dict()).first_row == "stored"
    (tmp_path / "a.aedat").write_bytes(recordings.dvs128([(0, 9, 5, 1)]))
    assert open_dataset(tmp_path).derive_preprocessing().first_row == "top"


@pytest.mark.parametrize("form", ["grey and alpha", "colour and alpha", "PPM"])
def test_deep_colours_keep_their_brightness(tmp_path, form):
    grey, opaque = PIXELS.astype(np.uint16) << 4, np.full((6, 6), 0xFFFF)
    contents = {
        "grey and alpha": deep_colour(np.dstack([grey, opaque])),
        "colour and alpha": deep_colour(np.dstack([grey, grey, grey, opaque])),
        "PPM": b"P6 6 6 65535\n" + np.dstack([grey] * 3).astype(">u2").tobytes(),
    }
    (tmp_path / "a.png").write_bytes(contents[form])
    *colours, alpha = open_dataset(tmp_path, replace(GREY, channels=4, mean=0, std=1))[0][0]
    assert (np.array(colours) == PIXELS).all() and (alpha == 255).all()


def test_small_features_do_not_turn_black_in_silence(caplog):
    assert not open_dataset(PIXELS / 255_000, GREY)[0][0].any()
    assert "values up to 0.001, which were taken for pixels from 0 to 1" in caplog.text


def test_columns_as_faery_and_matlab_write_them(tmp_path):
    (tmp_path / "a.csv").write_text("t,x@128,y@128,on\n5,3,4,1\n")
    np.savez(tmp_path / "b.npz", t=[[5]], x=[[3]], y=[[4]], p=[[1]])
    for frames, _ in open_dataset(tmp_path, FRAMES):
        assert np.argwhere(frames).tolist() == [[0, 1, 4, 3]]
