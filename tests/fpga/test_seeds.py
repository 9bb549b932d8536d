"""Place and route that is left alone: several seeds, the cache, and being stopped."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest

from bishop_fpga import tools
from bishop_fpga.flow.seeds import run_seeds, seed_range
from bishop_hw.errors import CheckError, InputError


def test_seeds_run_at_once_and_a_failed_one_is_kept_apart():
    meeting = threading.Barrier(3, timeout=30)

    def route(seed, poll):
        meeting.wait()
        if seed == 2:
            raise CheckError("too crowded")
        return seed * 10

    results = run_seeds(route, [1, 2, 3], 3, lambda: None)
    assert {seed: str(result) for seed, result in results.items()} == {
        1: "10",
        2: "too crowded",
        3: "30",
    }
    with pytest.raises(CheckError, match="too crowded"):
        meeting = threading.Barrier(1)
        run_seeds(route, [2], 1, lambda: None)


def test_ctrl_c_stops_every_seed_and_starts_no_more(tmp_path):
    script = "import os, pathlib, time; pathlib.Path(str(os.getpid())).touch(); time.sleep(600)"
    router = tools.Tool("router", "", "built", (sys.executable, "-c", script))

    def route(seed, poll):
        router.run([], cwd=tmp_path, log=tmp_path / f"log{seed}", on_poll=poll)

    def interrupt_once_both_run():
        if len(list(tmp_path.glob("[0-9]*"))) == 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        run_seeds(route, range(5), 2, interrupt_once_both_run)
    started = [int(file.name) for file in tmp_path.glob("[0-9]*")]
    assert len(started) == 2
    for process in started:
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)


@pytest.mark.parametrize(("first", "count"), [(-1, 1), (2**31 - 1, 2), (1, 0), (1, 1000)])
def test_impossible_seeds_are_refused(first, count):
    with pytest.raises(InputError, match="Give"):
        seed_range(first, count)


def test_a_result_is_reused_unless_its_copy_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("BISHOP_CACHE", str(tmp_path / "cache"))

    def result(key):
        def run():
            (tmp_path / "out").write_text(str(time.monotonic_ns()))

        tools.run_once(key, tmp_path, ["out"], run)
        return (tmp_path / "out").read_text()

    first = result("a")
    assert result("b") != first == result("a")
    for kept in Path(tmp_path, "cache", "results").iterdir():
        kept.write_bytes(kept.read_bytes()[:-1])
    assert first != result("a") == result("a")
