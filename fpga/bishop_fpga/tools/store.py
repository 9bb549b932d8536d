"""Keeps the results of long work in the user's cache, by the content that it read."""

import hashlib
import logging
import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from bishop_fpga.tools.folders import cache_folder, content_key, prune
from bishop_hw.errors import InputError
from bishop_hw.files import atomic_file

logger = logging.getLogger(__name__)

RESULTS_KEPT = 60
_DIGEST_BYTES = hashlib.sha256().digest_size


class Store:
    """A file for each key, which starts with the checksum of the rest."""

    def __init__(self, name: str, keep: int) -> None:
        self._folder = cache_folder(name)
        prune(self._folder, keep)

    def get(self, key: str) -> bytes | None:
        """None if it is absent or damaged."""
        try:
            os.utime(self._folder / key)  # the newest are kept
            kept = (self._folder / key).read_bytes()
        except OSError:
            return None
        digest, data = kept[:_DIGEST_BYTES], kept[_DIGEST_BYTES:]
        return data if hashlib.sha256(data).digest() == digest else None

    def put(self, key: str, data: bytes) -> None:
        try:
            with atomic_file(self._folder / key, in_cache=True) as scratch:
                scratch.write_bytes(hashlib.sha256(data).digest() + data)
        except InputError as error:  # a full cache must not cost the result
            logger.warning("%s", error)


def run_once(key: str, folder: Path, outputs: Sequence[str], run: Callable[[], object]) -> None:
    """Have `run` write `outputs` in `folder`, unless an earlier run with this key did."""
    store, key = Store("results", RESULTS_KEPT), content_key(key, outputs)
    if kept := store.get(key):
        logger.info("Reusing %s from an earlier run with the same inputs", outputs[0])
        for name, data in zip(outputs, msgspec.msgpack.decode(kept), strict=True):
            (folder / name).write_bytes(zlib.decompress(data))
    else:
        run()
        files = [zlib.compress((folder / name).read_bytes(), level=1) for name in outputs]
        store.put(key, msgspec.msgpack.encode(files))
