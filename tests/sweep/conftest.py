import pickle
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

import bishop
from bishop.sweeping.steps import perform
from bishop_fpga import tools


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test starts with no sweep's results. Simulators stay shared with other tests."""

    def store(name, keep):
        with monkeypatch.context() as patch:
            patch.setenv("BISHOP_CACHE", str(tmp_path / "cache"))
            return tools.Store(name, keep)

    monkeypatch.setattr("bishop.api.sweeps.Store", store)
    return tmp_path / "cache"


@pytest.fixture
def sweep(tmp_path):
    def run(text, **options):
        (tmp_path / "spec.toml").write_text(text)
        return bishop.sweep(tmp_path / "spec.toml", tmp_path / "out", **options)

    return run


@pytest.fixture
def performed(monkeypatch):
    """Steps run in this process, where mocks reach them. This lists their functions."""
    names, started = [], {}

    def finished(timeout):
        key, packed = started.popitem()
        names.append(pickle.loads(packed).func.__name__.lstrip("_"))
        return {key: perform(packed)}

    workers = SimpleNamespace(
        has_room=lambda: len(started) < 3,
        start=lambda step, packed: started.update({step.key: packed}),
        finished=finished,
    )
    monkeypatch.setattr("bishop.api.sweeps.local_workers", lambda jobs: nullcontext(workers))
    return names


@pytest.fixture(scope="session")
def workload():
    return bishop.workload("maxformer_cifar", width=16, heads=2, depth=3, image_size=8, samples=3)


@pytest.fixture
def model(workload, tmp_path):
    """The table of a model whose files lie beside the sweep's."""
    bishop.save_model(workload.model, tmp_path / "tiny.model")
    workload.save_inputs(tmp_path / "tiny.npz")
    return '[[models]]\nfile = "tiny.model"\ndata = "tiny.npz"\n'
