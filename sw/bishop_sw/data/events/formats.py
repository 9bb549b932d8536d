"""From a file to the reader of its format."""

from bishop_sw.data.delimited import TEXT_SUFFIXES
from bishop_sw.data.events import aedat, nmnist, prophesee, text
from bishop_sw.data.events.recording import Recording
from bishop_sw.data.storage import Entry

_READERS = {
    ".bin": nmnist.open_nmnist,
    ".bs2": nmnist.open_nmnist,
    ".aedat": aedat.open_aedat,
    ".aedat2": aedat.open_aedat,
    ".aedat3": aedat.open_aedat,
    ".aedat4": aedat.open_aedat,
    ".dat": prophesee.open_dat,
    ".raw": prophesee.open_raw,
} | dict.fromkeys(TEXT_SUFFIXES, text.open_text)
EVENT_SUFFIXES = frozenset(_READERS)


def open_recording(file: Entry) -> Recording:
    # jAER once named its files .dat.
    if file.suffix == ".dat" and file.head(len(aedat.SIGNATURE)) == aedat.SIGNATURE:
        return aedat.open_aedat(file)
    return _READERS[file.suffix](file)
