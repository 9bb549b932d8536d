"""A kill, a full disk or a second process damages no output and no cache."""

import errno
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from bishop.cli.dump import SpikeDump
from bishop_hw import Config
from bishop_hw.errors import InputError
from bishop_hw.files import atomic_file, atomic_folder
from bishop_sim.system import design
from bishop_sw import container
from bishop_sw.models import save_model
from bishop_sw.workload import Workload
from verification.fuzz import networks

FORK = multiprocessing.get_context("fork")
ROOM = 100
"""Bytes that a file may reach. The kernel then kills the writer, or fails its write."""
REFUSED = 2
WAIT_S = 60


def in_processes(*jobs):
    """Run them at once, and give their exit codes."""

    def run(job):
        try:
            job()
        except InputError:
            sys.exit(REFUSED)

    processes = [FORK.Process(target=run, args=(job,)) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def stopped_in_mid_write(job, killed):
    def limited():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM, ROOM))
        job()

    return in_processes(limited) == [-signal.SIGXFSZ if killed else REFUSED]


def contents(folder, hidden=True):
    files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    return {
        name.as_posix(): path.read_bytes()
        for name, path in files.items()
        if hidden or ".bishop-" not in str(name)
    }


def write_folder(path, text="new", meet=lambda: None):
    with atomic_folder(path) as scratch:
        for number in range(1, 60):
            (scratch / str(number)).write_text(text * number)
        meet()


def write_dump(path):
    with tempfile.TemporaryDirectory() as folder:
        dump = SpikeDump(Path(folder))
        dump.add({"layer": np.ones(9, np.uint8)})
        dump.save(path, "golden")


WRITERS = {
    "model": lambda: partial(save_model, networks.model()),
    "program": lambda: networks.program().save,
    "inputs": lambda: Workload(None, np.ones((1, 3, 8, 8), np.uint8), {}).save_inputs,
    "dump": lambda: write_dump,
    "folder": lambda: write_folder,
}


@pytest.mark.parametrize("killed", [True, False], ids=["kill", "full_disk"])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_that_is_cut_off_changes_nothing(tmp_path, writer, killed):
    write, old = WRITERS[writer](), "old/1" if writer == "folder" else "old"
    write(tmp_path / "old")
    with (tmp_path / old).open("ab") as file:
        file.write(b"old")
    before = contents(tmp_path)
    for name in ("old", "new"):
        assert stopped_in_mid_write(partial(write, tmp_path / name), killed)
    assert contents(tmp_path, hidden=not killed) == before
    write(tmp_path / "old")
    assert (tmp_path / old).read_bytes() != before[old]


@pytest.mark.parametrize("atomic", [atomic_file, atomic_folder])
def test_a_full_disk_that_shows_only_on_flushing_changes_nothing(tmp_path, monkeypatch, atomic):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"), atomic(tmp_path / "out") as scratch:
        (scratch / "a" if atomic is atomic_folder else scratch).write_text("new")
    assert not any(tmp_path.iterdir())


def test_a_folder_in_the_way_stops_the_write_before_any_file_is_replaced(tmp_path):
    (tmp_path / "30").mkdir()
    with pytest.raises(InputError, match="30 is a folder"):
        write_folder(tmp_path)
    assert not contents(tmp_path)


def test_a_file_that_two_processes_write_is_always_whole(tmp_path):
    meet = partial(FORK.Barrier(2).wait, WAIT_S)

    def write_and_read(value):
        meet()
        for _ in range(10):
            container.write(tmp_path / "a", "test", 1, {}, {"a": np.full(9999, value)})
            container.read(tmp_path / "a", "test")

    assert in_processes(partial(write_and_read, 1), partial(write_and_read, 2)) == [0, 0]
    assert list(contents(tmp_path)) == ["a"]


@pytest.mark.parametrize("exists", [False, True])
def test_a_folder_that_two_processes_write_has_the_files_of_one(tmp_path, exists):
    if exists:
        write_folder(tmp_path / "out", "old")
    meet = partial(FORK.Barrier(2).wait, WAIT_S)
    jobs = (partial(write_folder, tmp_path / "out", text, meet) for text in "ab")
    assert in_processes(*jobs) == [0, 0]
    files = contents(tmp_path).values()
    assert len(files) == 59 and len(set(b"".join(files))) == 1


def test_a_folder_that_appears_at_the_last_moment_is_written_into(tmp_path, monkeypatch):
    def overtaken(scratch, path):
        monkeypatch.undo()
        write_folder(path, "first")
        scratch.replace(path)

    monkeypatch.setattr(Path, "replace", overtaken)
    write_folder(tmp_path / "out", "second")
    assert contents(tmp_path)["out/1"] == b"second"


def test_the_cache_survives_a_kill_a_full_disk_and_two_processes(tmp_path, monkeypatch):
    sources = {"bishop_accelerator.v": "// Verilog\n" * ROOM}
    meet = partial(FORK.Barrier(2).wait, WAIT_S)
    monkeypatch.setenv("BISHOP_CACHE", str(tmp_path))

    def fetch():
        assert design.cached_sources(Config()) == sources

    def generate_together(*_, **__):
        meet()
        return sources

    monkeypatch.setattr(design, "unit_sources", lambda *_, **__: sources)
    assert stopped_in_mid_write(fetch, killed=True)
    assert not stopped_in_mid_write(fetch, killed=False)  # a full cache does not cost the result
    monkeypatch.setattr(design, "unit_sources", generate_together)
    assert in_processes(fetch, fetch) == [0, 0]
    monkeypatch.setattr(design, "unit_sources", None)
    fetch()
