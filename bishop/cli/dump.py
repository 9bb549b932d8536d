"""Collects every layer's spikes in an .npz file, a sample at a time."""

import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bishop_hw.file_kinds import DUMP_COMMENT
from bishop_hw.files import atomic_file


class SpikeDump:
    """Each layer grows in a file of the scratch `folder`, so memory does not."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._samples = 0

    def add(self, spikes: Mapping[str, NDArray[np.uint8]]) -> None:
        self._shapes = {name: layer.shape for name, layer in spikes.items()}
        self._samples += 1
        for number, layer in enumerate(spikes.values()):
            with (self._folder / str(number)).open("ab") as part:
                part.write(layer.tobytes())

    def save(self, path: Path, source: str) -> None:
        """The archive's comment names the backend that made the spikes."""
        with atomic_file(path) as scratch:
            with zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.comment = DUMP_COMMENT + f", from {source}".encode()
                for number, (name, shape) in enumerate(self._shapes.items()):
                    whole = (self._samples, *shape)
                    header = {"descr": "|u1", "fortran_order": False, "shape": whole}
                    with (
                        archive.open(f"{name}.npy", "w", force_zip64=True) as member,
                        (self._folder / str(number)).open("rb") as part,
                    ):
                        np.lib.format.write_array_header_1_0(member, header)
                        shutil.copyfileobj(part, member)
