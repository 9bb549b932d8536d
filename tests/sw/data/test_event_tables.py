import numpy as np
import pytest

from bishop_hw.errors import InputError
from bishop_sw.data import Preprocessing, open_dataset
from bishop_sw.data.events.text import open_text
from bishop_sw.data.storage import DiskEntry

RULE = Preprocessing(kind="events", channels=2, height=8, width=8, time_steps=4, binning="time")
EVENTS = [(0, 5, 1, 1), (249, 0, 7, 0), (250, 7, 3, 1), (1000, 2, 2, 0)]
CELLS = [[0, 0, 7, 0], [0, 1, 1, 5], [1, 1, 3, 7], [3, 0, 2, 2]]


def cells(source):
    return np.argwhere(open_dataset(source, RULE)[0][0]).tolist()


def table(heading, line, events=EVENTS):
    return heading + "".join(line(*event) for event in events)


def plain(t, x, y, p):
    return f"{t},{x},{y},{p}\n"


TEXTS = {
    "plain": table("t,x,y,p\n", plain),
    "windows": table("\ufefft,x,y,p\r\n", lambda *e: plain(*e).replace("\n", "\r\n")),
    "old mac": table("t,x,y,p\n", plain).replace("\n", "\r"),
    "no last newline": table("t,x,y,p\n", plain).strip(),
    "title": table("Recording 3, 2024\n\nt,x,y,p\nus,-,-,-\n", plain) + ",,,\n\n",
    "savetxt": table("# t x y p\n", lambda *e: " ".join(f"{v:.18e}" for v in e) + "\n"),
    "pandas": table(",y,x,polarity,timestamp\n", lambda t, x, y, p: f"9,{y},{x},{p == 1},{t}\n"),
    "quoted": table(
        '"Time [µs]", "X", "Y", "Pol"\n', lambda t, x, y, p: f'"{t:,}", "{x}", {y}, {p}\n'
    ),
    "decimal comma": table(
        "sep=;\nt;x;y;p\n", lambda t, x, y, p: f"{t / 1e3};{x};{y};{2 * p - 1}\n".replace(".", ",")
    ),
    "milliseconds": table(
        "t_ms\tx\ty\tp\n", lambda t, x, y, p: f"{1 + t / 1e3:.3f}\t{x}\t{y}\t{p}\n"
    ),
    "epoch seconds": table("t,x,y,p\n", lambda t, *e: plain(f"1605537493.{t:09}", *e)),
    "epoch nanoseconds": table("t,x,y,p\n", lambda t, *e: plain(2**62 + t, *e)),
    "savetxt, large": table("t x y p\n", lambda t, *e: "{}.0e0 {} {} {}\n".format(2**60 + t, *e)),
    "notes": table("t,x,y,p,note\n", lambda t, *e: plain(t, *e).strip() + ',"a\n'[3 * (t > 0) :]),
    "blank lines": table("t,x,y,p\n", plain).replace("\n", "\r\r\n"),
    "unsorted": table("t,x,y,p\n", plain, EVENTS[::-1]),
    "joined": table("t,x,y,p\n", plain, EVENTS[:2]) + table("t,x,y,p\n", plain, EVENTS[2:]),
    "bare": table("240 180\n", lambda t, x, y, p: f"{t / 1e6:.6f}  {x} {y} {p}\n"),
    "bare metavision": table("% geometry:8,8\n", lambda t, x, y, p: f"{x},{y},{p},{t}\n"),
}


@pytest.mark.parametrize("form", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_as_people_save_it(tmp_path, form, encoding):
    (tmp_path / "a.csv").write_bytes(TEXTS[form].encode(encoding))
    assert cells(tmp_path / "a.csv") == CELLS


def test_a_heading_alone_is_an_empty_recording(tmp_path):
    (tmp_path / "a.csv").write_text("t,x,y,p\n")
    assert cells(tmp_path / "a.csv") == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no table of events"),
        ("1,1,1,1\n", "ambiguous"),
        ("t;x;y;p\n1;1;1;1\n1.250;1;1;1\n", "ambiguous: the mark in '1.250'"),
        ("t,x,y\n1,2,3\n", "no column for p"),
        ("a,b,c,d\n1,2,3,1\n9,0,1,0\n", "no column for t"),
        ("t,time,x,y,p\n1,1,2,3,1\n", "more than one column for t"),
        ("t,x,y,p\n1,2,3,1\n2,2", "line 3.*cut short"),
        ("t,x,y,p\n1,2\n2,2,3,1\n", "line 2, has 2 value"),
        ("t,x,y,p\n1,2\n", "line 2, has 2 value"),
        ("t,x,y,p\n0,5,2,1,1\n", "line 2, has 5 value"),
        ("t,x,y,p\n#DIV/0!,2,3,1\n", "line 2, has t = '#DIV/0!'"),
        ("t,x,y,p\n1,2,3,1\n\n2,-2,3,1\n", "line 4, has x = '-2'"),
        ("t,x,y,p\n1,2,3.5,1\n", "y = '3.5'"),
        ("t,x,y,p\n1,2,3,2\n", "p = '2'"),
        ("t,x,y,p\n1e30,2,3,1\n", "64 bits"),
        ("1," * 40_000, "beyond the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_text_is_named(tmp_path, text, cause):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(InputError, match=rf"bad\.csv.*{cause}"):
        cells(tmp_path / "bad.csv")


def test_a_late_fraction_rescales_the_earlier_times(tmp_path):
    (tmp_path / "a.csv").write_text("t,x,y,p\n" + "0,0,0,0\n1,1,1,1\n" * 5000 + "2.5,2,2,0\n")
    assert cells(tmp_path / "a.csv") == [[0, 0, 0, 0], [1, 1, 1, 1], [3, 0, 2, 2]]


def test_a_comment_does_not_shift_fractional_times(tmp_path):
    lines = [f"{1605537493.5 + index / 8192:.6f},1,1,1\n" for index in range(20_001)]
    lines.insert(10_000, "# lamp on\n")
    (tmp_path / "a.csv").write_text("t,x,y,p\n" + "".join(lines))
    t = np.concatenate([chunk.t for chunk in open_text(DiskEntry(tmp_path / "a.csv")).chunks()])
    assert np.abs(np.diff(t) - 10**9 / 8192).max() < 1000


def test_notes_among_recordings_are_skipped(tmp_path):
    (tmp_path / "a.csv").write_text(TEXTS["plain"])
    (tmp_path / "b.txt").write_text(TEXTS["bare"])
    (tmp_path / "README.txt").write_text("Recorded on Monday.\n")
    (tmp_path / "labels.csv").write_text("file,label\na.csv,1\n")
    assert [x.sum() for x, _ in open_dataset(tmp_path, RULE)] == [4, 4]


@pytest.mark.parametrize("times", ["<i8", ">u8", "<u2", "<f4", "seconds"])
def test_arrays(tmp_path, times):
    t, x, y, p = np.transpose(EVENTS)
    t = t / 1e3 if times == "seconds" else t.astype(times)
    rows = np.rec.fromarrays([np.uint8(x), np.int16(y), p == 1, t], names="x,y,polarity,timestamp")
    np.save(tmp_path / "rows.npy", rows)
    np.savez(tmp_path / "rows.npz", events=rows)
    np.savez_compressed(tmp_path / "columns.npz", t=t, x=x, y=y, p=2 * p - 1)
    sources = [*tmp_path.iterdir(), rows, [({"t": t, "x": x, "y": y, "p": p}, 0)]]
    assert [cells(source) for source in sources] == [CELLS] * 5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": [1, -1]}, "x = -1 in event 2"),
        ({"t": [0, np.nan]}, "t = nan"),
        ({"t": np.uint64([0, 2**63])}, "t = 9223372036854775808"),
        ({"p": [1]}, "shape"),
        ({"p": ["on", "off"]}, "not a number"),
    ],
)
def test_bad_arrays_are_named(tmp_path, change, cause):
    np.savez(tmp_path / "bad.npz", **{field: [0, 1] for field in "txyp"} | change)
    with pytest.raises(InputError, match=rf"bad\.npz.*{cause}"):
        cells(tmp_path / "bad.npz")
