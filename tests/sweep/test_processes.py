"""Real processes: the local workers, and a Dask cluster on loopback."""

import importlib
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import dask
import distributed
import psutil
import pytest

import bishop
from bishop.sweeping import cluster
from bishop.sweeping.local import local_workers
from bishop.sweeping.steps import Makers, Step

AREA = 'depth = "synthesis"\n[[targets]]\nconfig = "demo"\naxes.weight_kib = [1, 2, 3]'


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def python():
    """Starts one with a folder, a TMPDIR and a cache of its own, and ends it after the test."""

    def start(home, *arguments):
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        own = {"TMPDIR": home / "tmp", "BISHOP_CACHE": home / "cache", "OMP_NUM_THREADS": "1"}
        own["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), *sys.path])
        process = subprocess.Popen([sys.executable, *arguments], cwd=home, env=os.environ | own)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start


@pytest.fixture
def command(python, tmp_path):
    (tmp_path / "spec.toml").write_text(AREA)
    words = ("sweep", "spec.toml", "-o", "out", "--jobs", "1")
    return lambda: python(tmp_path, "-c", "import stand_in; stand_in.run()", *words)


def statuses(folder):
    return [p["status"] for p in json.loads((folder / "out/sweep.json").read_text())["points"]]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_process_and_resumes(ending, command, tmp_path):
    (tmp_path / "hang-2").touch()
    process = command()
    until((tmp_path / "hanging").exists)
    children = psutil.Process(process.pid).children(recursive=True)
    assert len(children) == 2
    process.send_signal(ending)
    if process.wait() != -signal.SIGKILL:
        assert (process.returncode, statuses(tmp_path)) == (130, ["ok", "pending", "pending"])
        assert not list((tmp_path / "tmp").iterdir())
    until(lambda: all(map(is_gone, children)))

    (tmp_path / "hang-2").unlink()
    assert (command().wait(), statuses(tmp_path)) == (0, ["ok"] * 3)
    assert (tmp_path / "started").read_text().split() == ["1", "2", "2", "3"]


def test_a_dead_worker_fails_only_its_point(command, tmp_path):
    (tmp_path / "die-2").touch()
    assert (command().wait(), statuses(tmp_path)) == (1, ["ok", "failed", "ok"])
    assert "Its worker died (Killed)" in (tmp_path / "out/sweep.csv").read_text()


def test_a_worker_has_our_path_and_its_tools_do_not(tmp_path, monkeypatch):
    (tmp_path / "errand.py").write_text(
        "import subprocess\n"
        "def ask(): return subprocess.check_output('echo $PYTHONPATH', shell=True)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", "the user's own")
    step = Step(importlib.import_module("errand").ask, Makers(()))
    with local_workers(1) as workers:
        workers.start(step, step.packed())
        assert workers.finished(120) == {step.key: b"the user's own\n"}


@pytest.fixture
def scheduler():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with distributed.LocalCluster(n_workers=0, protocol="tcp://", **options) as running:
        yield running


def test_a_cluster_outlives_a_worker(python, scheduler, sweep, model, performed, cache, tmp_path):
    address = scheduler.scheduler_address
    flags = ("--no-nanny", "--no-dashboard", "--nthreads", "1", "--host", "127.0.0.1")
    flags += ("--dashboard-address", "127.0.0.1:0")
    start = ("-m", "distributed.cli.dask_worker", address, *flags)
    workers = {name: python(tmp_path / name, *start, "--name", name) for name in ("a", "b")}
    known = scheduler.scheduler.workers
    until(lambda: len(known) == 2)

    text = f'{model}[[targets]]\nconfig = "demo"\n[axes]\nthreshold = [0, 2]'
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(sweep, text, scheduler=address)
        (busy,) = until(lambda: [w.name for w in list(known.values()) if w.executing])
        # The model's files have been read by now, and no worker could find them.
        hidden = [file.rename(f"{file}.hidden") for file in list(tmp_path.glob("tiny.*"))]
        workers[busy].kill()
        remote = running.result(timeout=300)
    assert (len(known), performed) == (1, [])
    assert [point.status for point in remote.points] == ["ok"] * 2

    for file in hidden:
        file.rename(file.with_suffix(""))
    cache.rename(tmp_path / "old cache")
    assert sweep(text) == remote


def test_a_worker_with_other_code_refuses():
    makers = Makers(("bishop_hw",))
    failure = cluster._perform_alike(makers, {"bishop_hw": "older"}, Step(bytes, makers).packed())
    assert "another version of bishop_hw" in failure.message


def test_a_scheduler_that_goes_ends_the_sweep(scheduler, sweep, tmp_path, monkeypatch):
    waiting = []
    monkeypatch.setattr(cluster, "logger", SimpleNamespace(info=lambda *words: waiting.append(1)))
    address = scheduler.scheduler_address
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(sweep, AREA, scheduler=address)
            until(lambda: waiting and scheduler.scheduler.tasks)
            scheduler.close()
            with pytest.raises(bishop.ToolError, match="has gone"):
                running.result(timeout=120)
        assert statuses(tmp_path) == ["pending"] * 3
        with pytest.raises(bishop.ToolError, match="No Dask scheduler answers"):
            sweep(AREA, scheduler=address)


def test_without_dask_the_error_names_the_extra(sweep, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(bishop.ToolError, match=r"bishop-rtl\[dask\]"):
        sweep(AREA, scheduler="tcp://127.0.0.1:1")
