"""Ways to spoil a file. Most mend its checksums, so that the damage reaches the parser within."""

import gzip
import io
import json
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

import h5py
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from bishop_sw import container

Mutation = Callable[[bytes, Random], bytes]
Arrays = dict[str, NDArray[Any]]

_SIZES = (0, 1, 2, 3, 255, 4096, 16384, 10**6, 2**31 - 1, 2**32 - 1, 2**40, 2**63 - 1, 2**64)
_NUMBERS = (*_SIZES, -1, -(2**63), 10**400)
_OTHERS: tuple[Any, ...] = (
    None,
    True,
    0.5,
    1e300,
    float("nan"),
    "",
    "input",
    "\0\ud800",
    [],
    [[1]],
    {},
)
_WORDS = (
    *(b"\n", b"\r", b"\0", b"\xff\xfe", b",", b";", b"\t", b" ", b'"', b"'", b"#", b"%", b"/"),
    *(b"(", b")", b"[", b"]", b"{", b"=", b".", b"-", b"e999", b"nan", b"inf", b"True", b"()"),
    *(b"<f2", b">f8", b"<f16", b"<c8", b"|b1", b"|S0", b"|S4", b"<U1", b"|V4", b"|O", b"<M8[s]"),
)
_TYPES = ("bool", "uint8", "int8", "int64", "uint64", "float16", "float64", "complex64")


def in_bytes(data: bytes, random: Random) -> bytes:
    reach = random.choice((min(len(data), 160), len(data)))  # headers come first
    at = random.randint(0, reach)
    head, tail, span = data[:at], data[at:], random.choice((1, 2, 4, 8, 64))
    match random.randrange(10):
        case 0:
            return head
        case 1:
            return head + tail[span:]
        case 2:
            return head + tail[:span] * random.choice((2, 3, 100)) + tail[span:]
        case 3:
            return head + random.choice(_WORDS) + tail
        case 4:
            new = random.choice(_WORDS)
        case 5:
            new = random.randbytes(span)
        case 6:
            size = random.choice((2, 4, 8))
            number = random.choice(_NUMBERS) % 256**size
            new = number.to_bytes(size, random.choice(("little", "big")))
        case 7 if numerals := [*re.finditer(rb"\d+", data)]:
            start, end = random.choice(numerals).span()
            return data[:start] + b"%d" % random.choice(_NUMBERS) + data[end:]
        case _:
            new = bytes(byte ^ 1 << random.randrange(8) for byte in tail[:1])
    return head + new + tail[len(new) :]


def in_npy(data: bytes, random: Random) -> bytes:
    """Changes a type, a size or the order in the header, and mends the header's length."""
    header, newline, rest = data[10:].partition(b"\n")
    parts = [*re.finditer(rb"(?<=')[<>|]\w+|\b\d+|True|False", header)]
    if not data.startswith(b"\x93NUMPY") or not parts or len(header) > 9000 or _chance(random, 3):
        return in_bytes(data, random)
    part = random.choice(parts)
    if part[0].isdigit():
        new = b", ".join(b"%d" % random.choice(_SIZES) for _ in range(random.choice((1, 1, 2))))
    elif part[0].isalpha():
        new = random.choice((b"True", b"False"))
    else:
        new = random.choice([word for word in _WORDS if word[0] in b"<>|"])
    header = header[: part.start()] + new + header[part.end() :] + newline
    return data[:8] + len(header).to_bytes(2, "little") + header + rest


def in_gzip(data: bytes, random: Random) -> bytes:
    if not _chance(random, 4):
        with suppress(OSError, EOFError, zlib.error):
            return gzip.compress(in_bytes(gzip.decompress(data), random), mtime=0)
    return in_bytes(data, random)


def zipped(members: dict[str, bytes], method: int = zipfile.ZIP_STORED) -> bytes:
    with zipfile.ZipFile(result := io.BytesIO(), "w") as archive:
        for name, contents in members.items():
            archive.writestr(zipfile.ZipInfo(name), contents, method)
    return result.getvalue()


def in_zip(data: bytes, random: Random) -> bytes:
    """Changes, renames or drops a member; or else spoils the archive itself."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
    except Exception:  # spoilt already, in any of many ways
        members = {}
    if not members or _chance(random, 4):
        directory = max(data.find(b"PK\1\2"), 0) * random.randrange(2)
        return data[:directory] + in_bytes(data[directory:], random)
    name = random.choice([*members])
    match random.randrange(8):
        case 0:
            del members[name]
        case 1:
            renamed = in_bytes(name.encode(), random).decode("latin-1").partition("\0")[0]
            members[renamed[:999] or "a"] = members.pop(name)
        case _:
            members[name] = in_npy(members[name], random)
    return zipped(members, random.choice((zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)))


def saved(write: Callable[[Path], object]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "file"))
        return path.read_bytes()


def in_safetensors(data: bytes, random: Random) -> bytes:
    """Changes the bytes, the table of arrays or one array. A container gets a true checksum."""
    try:
        end = 8 + int.from_bytes(data[:8], "little")
        table, arrays = json.loads(data[8:end]), dict(sorted(safetensors.numpy.load(data).items()))
        entry = table.get("__metadata__", {}).get(container.ENTRY)
        envelope = entry and json.loads(entry)
        identity = envelope and (envelope["kind"], envelope["version"], envelope["header"])
    except (SafetensorError, ValueError, KeyError, TypeError, AttributeError):
        return in_bytes(data, random)
    if _chance(random, 16):
        return in_bytes(data, random)
    if _chance(random, 16):
        _change_json(table, random)
        text = json.dumps(table).encode()
        return len(text).to_bytes(8, "little") + text + data[end:]
    if identity and not _chance(random, 4):
        _change_json(identity[2], random)
    else:
        _change_array(arrays, random)
    if not identity:
        return safetensors.numpy.save(arrays)
    kind, version, header = identity
    return saved(lambda path: container.write(path, kind, version, header, arrays))


def in_hdf5(sound: bytes, random: Random) -> bytes:
    """Drops, changes or swaps a few datasets."""
    with h5py.File(result := io.BytesIO(sound), "r+") as file:
        names: list[str] = []
        file.visititems(lambda name, x: names.append(name) if hasattr(x, "dtype") else None)
        values = {name: np.asarray(file[name][()]) for name in names}
        for name in random.sample(names, random.choice((1, 1, 2))):
            del file[name]
            arrays = {name: values[name]}
            if values[name].dtype.kind not in "iuf" or _chance(random, 8):
                arrays[name] = random.choice([*values.values()])
            elif _chance(random, 2):
                arrays[name] = values[name] * 0 + float(random.choice((*_SIZES, -1, 0.5)))
            else:
                _change_array(arrays, random)
            for array in arrays.values():
                file[name] = array.astype("S") if array.dtype == object else array
    return result.getvalue()


def in_json(data: bytes, random: Random) -> bytes:
    try:
        tree = json.loads(data)
    except (ValueError, RecursionError):
        return in_bytes(data, random)
    if _chance(random, 8):
        return in_bytes(data, random)
    _change_json(tree, random)
    return json.dumps(tree).encode()


def _change_json(tree: Any, random: Random) -> None:
    places = [*_places(tree)]
    if not places:
        return
    parent, key = random.choice(places)
    old = parent[key]
    match random.randrange(8):
        case 0:
            del parent[key]
        case 1:
            other, other_key = random.choice(places)
            parent[key] = json.loads(json.dumps(other[other_key]))
        case 2 if isinstance(old, list):
            parent[key] = old + old[-1:]
        case 2 | 3 if type(old) is int:
            parent[key] = random.choice((old - 1, old + 1, 2 * old, -old))
        case 4 | 5 if type(old) is int:
            parent[key] = random.choice(_NUMBERS)
        case _:
            parent[key] = random.choice(_NUMBERS + _OTHERS)


def _places(tree: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from _places(tree[key])


def _change_array(arrays: Arrays, random: Random) -> None:
    if not arrays:
        return
    name = random.choice([*arrays])
    array = arrays.pop(name)
    match random.randrange(6):
        case 0:
            return
        case 1:
            name = in_bytes(name.encode(), random).decode("latin-1")
        case 2:
            shapes = ((), (0,), (array.size,), (2**40, 0), (*array.shape, 1), array.shape[::-1])
            array = np.resize(array, random.choice((*shapes, tuple(n + 1 for n in array.shape))))
        case 3:
            with np.errstate(all="ignore"):
                array = array.real.astype(random.choice(_TYPES))
        case _:
            changed = in_bytes(array.tobytes(), random).ljust(array.nbytes, b"\xff")
            array = np.frombuffer(changed[: array.nbytes], array.dtype).reshape(array.shape)
    arrays[name] = array


def _chance(random: Random, one_in: int) -> bool:
    return not random.randrange(one_in)
