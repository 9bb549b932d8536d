"""What a file is, by its contents, so that no output takes the place of something else."""

import re
import zipfile
from enum import StrEnum
from pathlib import Path
from typing import IO

DUMP_COMMENT = b"bishop spikes"
"""Begins the comment of an .npz file of spikes."""


class Kind(StrEnum):
    """The values read as the end of "it is ..."."""

    MODEL = "a model file"
    PROGRAM = "a program file"
    CHECKPOINT = "a training checkpoint file"
    SCORER = "a scorer file"
    TOKENS = "a tokens file"
    LISTING = "a program's listing"
    DUMP = "a dump of spikes"
    INPUTS = "the inputs of a workload"
    ARRAYS = "an archive of arrays"
    ARCHIVE = "a checkpoint or another archive"
    JUNIT = "a JUnit file"
    WAVEFORM = "a waveform"
    FPGA_REPORT = "the report of an FPGA build"
    ASIC_REPORT = "the report of an ASIC build"
    ENERGY = "an estimate of energy"
    EXPORT = "the description of an exported program"
    SWEEP = "the JSON of a sweep"
    SWEEP_TABLE = "the table of a sweep"
    COMPARISON = "the JSON of a comparison"
    PROBE = "the results of a probe"
    MEASUREMENT = "a program's measurement"
    PAGE = "the page of a report"
    PICTURE = "a picture"
    NIR = "a NIR graph"
    HDF5 = "an HDF5 file"
    PDF = "a PDF file"
    OTHER = "a file of another kind"


_HEAD_BYTES, _MOST_LABEL_BYTES, _MOST_HEADER_BYTES = 1 << 12, 1 << 20, 100 << 20
_CONTAINER = re.compile(rb'.{8}\{"__metadata__":\{"bishop"', re.DOTALL)
_CONTAINER_KIND = re.compile(rb'\\"kind\\": \\"([\w ]+)\\", \\"sha256')
_BEGINNINGS = {
    Kind.LISTING: rb"; config: ",
    Kind.JUNIT: rb"(<\?xml[^>]*>\s*)?<test(suite|case)",
    Kind.WAVEFORM: rb"\$(version|date|timescale)\b|\0{7}\x01\x49",
    Kind.FPGA_REPORT: rb'\{\s*"format_version": \d+,\s*"luts"',
    Kind.ASIC_REPORT: rb'\{\s*"format_version": \d+,\s*"top"',
    Kind.ENERGY: rb'\{\s*"format_version": \d+,\s*"energy_uj"',
    Kind.EXPORT: rb'\{\s*"format_version": \d+,\s*"identity"',
    Kind.SWEEP: rb'\{\s*"kind": "sweep"',
    Kind.COMPARISON: rb'\{\s*"kind": "comparison"',
    Kind.SWEEP_TABLE: rb"\W*format_version\W+index\W",  # also as a spreadsheet saves it again
    Kind.PROBE: rb'\{\s*"accuracy": [^,]*,\s*"ersi":',
    Kind.MEASUREMENT: rb'\{\s*"data":.*"program":\s*\{\s*"board"',
    Kind.PAGE: rb"\s*<!DOCTYPE html>.*: bishop report</title>",
    Kind.PICTURE: rb"\x89PNG\r\n",
    Kind.NIR: rb"\x89HDF\r\n.*\0version\0+node\0",
    Kind.HDF5: rb"\x89HDF\r\n",
    Kind.PDF: rb"%PDF-",
}


def kind_of(path: Path) -> str | None:
    """None if it has nothing to lose: it is absent, empty, or ours and damaged past telling."""
    if not (path.is_file() and path.stat().st_size):
        return None
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if _CONTAINER.match(head):
            head += file.read(min(int.from_bytes(head[:8], "little"), _MOST_HEADER_BYTES))
            found = _CONTAINER_KIND.search(head)
            return f"a {found[1].decode()} file" if found else None
    if head.startswith(b"PK\3\4"):
        return _kind_of_archive(path)
    kinds = (kind for kind, start in _BEGINNINGS.items() if re.match(start, head, re.DOTALL))
    return next(kinds, Kind.OTHER)


def _kind_of_archive(path: Path) -> Kind:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if not all(name.endswith(".npy") for name in names):
                return Kind.ARCHIVE
            if archive.comment.startswith(DUMP_COMMENT):
                return Kind.DUMP
            # A workload's inputs have one label, 0, and no data set is like that.
            if names == ["x.npy", "y.npy"] and _holds_zeros(archive.open("y.npy")):
                return Kind.INPUTS
            # The first release's dumps have no comment. No data set has this many sets of frames.
            frames = rb"'\|u1'.*'shape': \((\d+, ){4}\d+\)"
            layers = (re.search(frames, archive.open(name).read(128)) for name in names)
            return Kind.DUMP if len(names) > 3 and all(layers) else Kind.ARRAYS
    except Exception:  # zipfile and its codecs have many ways to say that it is damaged
        return Kind.ARCHIVE


def _holds_zeros(array: IO[bytes]) -> bool:
    array.readline(_HEAD_BYTES)  # its header
    return not any(array.read(_MOST_LABEL_BYTES)) and not array.read(1)
