"""Files that claim more than they hold, or make no sense under a true checksum.

Each is read within the fuzzer's limits of memory and time.
"""

import gzip
import json
import pickle
import struct
import zipfile
import zlib
from dataclasses import replace
from functools import cache, reduce
from operator import getitem

import numpy as np
import pytest
import torch

from bishop_fpga.link.host import Link
from bishop_fpga.link.protocol import END, ESCAPE
from bishop_hw.errors import InputError, ToolError
from bishop_sw import container
from bishop_sw.checkpoints import import_checkpoint
from bishop_sw.compiler import Program
from bishop_sw.data import open_dataset
from bishop_sw.models import load_model
from verification.fuzz import data, link, networks, recordings
from verification.fuzz.mutations import zipped
from verification.fuzz.oracle import accepts
from verification.fuzz.targets import TARGETS

PIXELS = np.zeros((2, 5, 6, 3), np.uint8)
AEDAT4 = recordings.aedat4(recordings.EVENTS)
SIGNALLING_NAN = np.array([0x7F800001], "u4").view("f4")


def outcome(name, content, folder, read=None):
    """The message of the refusal, or None."""
    messages = []

    def noting(path):
        try:
            (read or TARGETS[name].read)(path)
        except InputError as error:
            messages.append(str(error))
            raise

    return None if accepts(replace(TARGETS[name], read=noting), content, folder) else messages[0]


def npy(shape, descr="|u1", body=b""):
    header = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + body


def beside_x(name, content):
    return zipped({"x.npy": data.npy(PIXELS), f"{name}.npy": content}, zipfile.ZIP_DEFLATED)


def patched(content, mark, offset, code, *values):
    content = bytearray(content)
    struct.pack_into(code, content, content.index(mark) + offset, *values)
    return bytes(content)


def png(side):
    content = patched(data.picture("PNG"), b"IHDR", 4, ">II", side, side)
    return patched(content, b"IHDR", 17, ">I", zlib.crc32(content[12:29]))


def safetensors(dtype, shape, size, metadata=None):
    table = {"a": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}
    text = json.dumps(table | {"__metadata__": metadata or {}}).encode()
    return struct.pack("<Q", len(text)) + text + bytes(min(size, 8))


def model_with(dtype, shape, size, version=1):
    envelope = {"kind": "model", "version": version, "header": {}, "sha256": ""}
    return safetensors(dtype, shape, size, {container.ENTRY: json.dumps(envelope)})


def laughs():
    """A thousand million items, in a few hundred bytes."""
    return reduce(lambda inner, _: [inner] * 10, range(9), 0)


def checkpoint(tensor, zipped=True):
    return networks.pickled({"a.weight": tensor}, zipped=zipped)


def legacy_with_long_storage():
    content = checkpoint(torch.ones(7, 11), zipped=False)
    return content.replace(b"KMNt", b"J\xff\xff\xff\x7fNt")  # 77 values become 2**31 - 1


CLAIMS = {
    "npy, long": ("npy", lambda: npy((2**40, 5, 6, 3)), "cut short"),
    "npy, empty rows": ("npy", lambda: npy((2**70, 5, 6, 0)), "not empty"),
    "npy, empty items": ("npy", lambda: npy((2**50,), [(f, "|S0") for f in "txyp"]), "not empty"),
    "idx, long": ("idx", lambda: gzip.compress(b"\0\0\x08\x03" + 12 * b"\x7f"), "cut short"),
    "npz, labels": (
        "npz",
        lambda: beside_x("y", npy((1 << 22,), "|i1", b"\x80" * (1 << 22))),  # read, they are -128
        "2 samples and 4,194,304 labels",
    ),
    "npz, names": (
        "npz",
        lambda: beside_x("classes", npy((1 << 21,), body=bytes(1 << 21))),
        "limit of 1,048,576 names",
    ),
    "zip, stored size": (
        "npz",
        lambda: patched(
            zipped({"x.npy": npy((2, 1 << 14, 1 << 14))}), b"PK\1\2", 24, "<I", 1 << 30
        ),
        "claims 1,073,741,824 bytes",
    ),
    "zip, bzip2": ("npz", lambda: zipped({"x.npy": b""}, zipfile.ZIP_BZIP2), "Unpack it yourself"),
    "zip, lzma": ("npz", lambda: zipped({"x.npy": b""}, zipfile.ZIP_LZMA), "Unpack it yourself"),
    "zip, depth": ("folders", lambda: zipped({"a/" * 32000 + "b": b""}), "16 nested folders"),
    "png": ("picture", lambda: png(13000), "claims 13000x13000 pixels in"),
    "jpeg": (
        "picture",
        lambda: patched(data.picture("JPEG"), b"\xff\xc0", 5, ">HH", 13000, 13000),
        "claims 13000x13000 pixels in",
    ),
    "aedat3, packet": (
        "aedat3",
        lambda: patched(recordings.aedat3([]), b"END-HEADER", 28, "<i", 2**31 - 1),
        "ends inside a packet",
    ),
    "aedat4, header": (
        "aedat4",
        lambda: patched(AEDAT4, b"IOHE", -8, "<I", 2**32 - 1),
        "cut short",
    ),
    "aedat4, text": ("aedat4", lambda: patched(AEDAT4, b"<dv>", -4, "<I", 2**31), "points outside"),
    "aedat4, packet": (
        "aedat4",
        lambda: patched(AEDAT4, b"</dv>", 10, "<I", 2**32 - 1),
        "ends inside a packet",
    ),
    "pickle, memo": ("cifar_pickle", lambda: b"\x80\2Nr\0\0\0\x10.", "claims 268,435,456 items"),
    "pickle, string": ("cifar_pickle", lambda: b"\x80\4\x8e\0\0\0\0\1\0\0\0.", "cut short"),
    "pickle, shared lists": (
        "cifar_pickle",
        lambda: pickle.dumps({"data": laughs(), "labels": []}),
        "other things than numbers",
    ),
    "checkpoint, view": (
        "checkpoint",
        lambda: checkpoint(torch.ones(1).expand(1 << 15, 1 << 15)),
        "claims 1,073,741,824 weights",
    ),
    "checkpoint, storage": ("checkpoint", legacy_with_long_storage, "damaged"),
    "checkpoint, archive": (
        "checkpoint",
        lambda: zipped({"a/data.pkl": bytes(1 << 20)}, zipfile.ZIP_DEFLATED),
        "claims 1,048,576 bytes",
    ),
    "safetensors, array": ("checkpoint", lambda: safetensors("U8", [2**40], 2**40), "damaged"),
    "safetensors, header": ("checkpoint", lambda: struct.pack("<Q", 2**40) + b"{}", "damaged"),
    "container, array": ("model", lambda: model_with("U8", [2**40], 2**40), "damaged"),
}

NONSENSE = {
    "npy, no type": ("npy", lambda: npy((1,), ()), "header is cut short or unreadable"),
    "npy, true size": ("npy", lambda: npy((True, 5, 6, 3), body=bytes(90)), "its shape is"),
    "npy, nan time": (
        "npy",
        lambda: data.npy(np.rec.fromarrays([SIGNALLING_NAN, [0], [0], [0]], names="t,x,y,p")),
        "t = nan",
    ),
    "npy, huge pixels": ("npy", lambda: data.npy(PIXELS + 1e308), "not pixels"),
    "npz, axes": ("npz", lambda: beside_x("y", npy((1,) * 99, body=b"\0")), "up to 8 axes"),
    "npz, names": ("npz", lambda: beside_x("classes", npy((1,), "|V1", b"\xff")), "classes' names"),
    "zip, name": (
        "npz",
        lambda: patched(zipped({"é.npy": b""}), b"PK\3\4", 30, "B", 0xFF),
        "damaged",
    ),
    "picture, Lab": ("picture", lambda: data.picture("TIFF", "LAB"), "Save it as RGB"),
    "aedat4, text": ("aedat4", lambda: AEDAT4.replace(b"<dv>", b"<d\xf4>"), "not UTF-8"),
    "text, brackets": ("text", lambda: (b"([" * 32000 + b"\n") * 4, "no table of events"),
    "text, digits": ("text", lambda: (b"1" * 64000 + b"x\n") * 4, "no table of events"),
    "container, type": ("model", lambda: model_with("F8_E4M3", [1], 1), "damaged"),
    "container, axes": ("model", lambda: model_with("U8", [1] * 99, 1), "damaged"),
    "container, version": ("model", lambda: model_with("U8", [1], 1, 0), "not a model file"),
}


@pytest.mark.parametrize("case", CLAIMS)
def test_a_claimed_size_is_checked_before_memory_is_taken(case, tmp_path):
    name, make, cause = CLAIMS[case]
    assert cause in outcome(name, make(), tmp_path)


@pytest.mark.parametrize("case", NONSENSE)
def test_nonsense_is_named(case, tmp_path):
    name, make, cause = NONSENSE[case]
    assert cause in outcome(name, make(), tmp_path)


def test_a_long_header_line_is_read_in_one_pass(tmp_path):
    assert outcome("evt", b"% format evt3;" + b"a" * 65000 + b"\n", tmp_path) is None


@pytest.mark.parametrize(("names", "read"), [(7, ()), ([laughs(), b"b"], ("", "b"))], ids="ab")
def test_cifar_names_that_are_no_strings_are_left_out(tmp_path, names, read):
    (tmp_path / "test_batch").write_bytes(data.cifar_pickles()[0])
    (tmp_path / "meta").write_bytes(pickle.dumps({"label_names": names}))
    assert open_dataset(tmp_path).given_class_names == read


@cache
def seed(name):
    return TARGETS[name].seeds()[1 if name == "model" else 0]  # the pruned one


def forged(kind, changes, folder):
    """A sound file with some arrays or header fields changed, and a checksum to match."""
    (path := folder / "forged").write_bytes(seed(kind))
    version, header, arrays = container.read(path, kind)
    for place, value in changes.items():
        if place in arrays:
            arrays[place] = value(arrays[place])
        else:
            *parents, key = (int(part) if part.isdigit() else part for part in place.split("/"))
            reduce(getitem, parents, header)[key] = value
    container.write(path, kind, version, header, arrays)
    return path.read_bytes()


PROGRAMS = [
    ("executable/memory_bytes", 1 << 40, "claims 1,099,511,627,776 bytes of a memory"),
    ("executable/memory_bytes", 1, "input is outside its memory"),
    ("executable/output_offset", 0, "output is outside its memory"),
    ("executable/output_bytes", 2, "output has another size"),
    ("executable/entries/1", -1, "an entry is outside"),
    ("executable/cycle_limit", 0, "counts of cycles"),
    ("executable/cycle_limit", "9", "cycle_limit is of the wrong type"),
    ("executable/config", [], "not a valid program"),
    ("batch", 10**9, "input has another size"),
    ("inputs/0/border", [10**6, 10**6], "input has another size"),
    ("inputs/0/pad_value", [256], "impossible border"),
    ("preprocessing/height", 16384, "preprocessing gives (1, 16384, 2)"),
    ("layers/0/spikes", "nothing", "no places of 'nothing'"),
    ("layers/0/tile", [1], "no such tile"),
    ("board", 85, "board is of the wrong type"),
    ("origins", lambda rows: rows[:, 1:], "origins have the shape"),
    ("origins", lambda rows: rows + 99, "belongs to no layer"),
    ("origins", lambda rows: np.hstack([rows[:, :1], rows[:, 1:] * 999]), "outside the layer"),
    ("places.spikes", lambda places: places[1:], "fit no node"),
    ("graph/steps", 10**9, "1000000000 steps"),
    ("graph/precision/stream_bits", 10**12, "within 62 bits"),
    ("graph/precision/stream_bits", 24, "hardware lacks its widths"),
    ("graph/nodes/0/shape", [1, 10**6, 10**6], "limit of 1,073,741,824 values"),
    ("graph/nodes/1/padding", [10**4, 0], "padding of 'stem' is beyond the limit"),
    ("graph/nodes/1/dilation", [2, 2], "Conv has no field 'dilation'"),
    ("graph/nodes/2/threshold", [1, 2], "threshold is of the wrong type"),
    ("graph/aliases/twin", "stem", "no places of 'stem'"),
]
MODELS = [
    ("spec/widths", [16384], "is float32 of shape"),
    ("spec/depths", [2], "only one of its network and its arrays has 'block.1."),
    ("spec/tau", "2", "tau is of the wrong type"),
    ("preprocessing/mean", [10**400], "preprocessing cannot be read"),
    ("spec/in_channels", 1, "does not take inputs of shape (3, 8, 8)"),
    ("weight_bits", 10**12, "weight_bits is 1000000000000"),
    ("pruning/keep", [], "keep is of the wrong type"),
    ("head.bias", lambda bias: bias.astype(np.complex64), "'head.bias' is complex64"),
]


@pytest.mark.parametrize(
    ("kind", "place", "value", "cause"),
    [*(("program", *row) for row in PROGRAMS), *(("model", *row) for row in MODELS)],
    ids=[row[0] for row in PROGRAMS + MODELS],
)
def test_a_true_checksum_does_not_vouch_for_the_contents(kind, place, value, cause, tmp_path):
    load = {"program": Program.load, "model": load_model}[kind]
    message = outcome(kind, forged(kind, {place: value}, tmp_path), tmp_path, load)
    assert cause in message and f"a.{kind}" in message


def test_opening_a_pruned_model_takes_no_memory_for_its_input(tmp_path):
    content = forged("model", {"preprocessing/height": 8192, "preprocessing/width": 8192}, tmp_path)
    assert outcome("model", content, tmp_path, load_model) is None


def test_an_illegal_graph_comes_with_a_remedy(tmp_path):
    message = outcome("graph", forged("graph", {"nodes/4/heads": 3}, tmp_path), tmp_path)
    assert message.endswith("3 heads do not divide 2 channels. Compile the model again.")


def test_illegal_instructions_are_named_when_they_are_listed(tmp_path):
    content = forged("program", {"image": np.zeros_like}, tmp_path)
    assert "load instructions are damaged" in outcome("program", content, tmp_path)


@pytest.mark.parametrize(
    "tensor",
    [lambda like: like.to_sparse_csr(), lambda like: like.byte().view(torch.bits8)],
    ids=["sparse", "packed"],
)
@pytest.mark.filterwarnings("ignore:Sparse")
def test_weights_that_are_no_plain_numbers_are_named(tensor, tmp_path):
    weights = networks.model().network.state_dict()
    torch.save(weights | {"head.weight": tensor(weights["head.weight"])}, tmp_path / "a")
    with pytest.raises(InputError, match=r"head\.weight .* is not an array of real numbers"):
        import_checkpoint(tmp_path / "a")


def test_saved_arguments_that_are_no_settings_are_ignored(tmp_path):
    arguments = {"mean": 10**400, "std": torch.ones(3, requires_grad=True)}
    torch.save({"model": networks.model().network.state_dict(), "args": arguments}, tmp_path / "a")
    assumed = import_checkpoint(tmp_path / "a").assumed
    assert assumed["mean"].source == assumed["std"].source == "the default"


def test_a_port_that_begins_replies_for_ever_times_out():
    port = link.Playback(bytes([END, ESCAPE]) * 1000, piece=2)
    with pytest.raises(ToolError, match="no intact reply"):
        Link(port, patience_s=-1).reset()
    assert port.read(1)  # it gave up before the port fell silent
