"""Training that is killed and resumed, and training by several processes."""

import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from bishop.cli import main
from bishop_hw.errors import InputError
from bishop_sw import container
from bishop_sw.models import load_model
from bishop_sw.training import evaluate, train
from bishop_sw.training.checkpoint import KIND, Checkpoint

# The command line, which waits to be killed once it has written a second checkpoint.
STALLING = """
import sys, time
from bishop.cli import main
from bishop_sw.training.checkpoint import Checkpoint
save = Checkpoint.save
def stall(self, network, optimiser, history):
    save(self, network, optimiser, history)
    if len(history) == 2:
        print("saved", flush=True)
        time.sleep(120)
Checkpoint.save = stall
main(sys.argv[1:])
"""

# Each process has a checkpoint path of its own, as on separate machines.
TEAM = """
import os, sys, torch
from bishop_sw.training import train
from bishop_sw.training.checkpoint import Checkpoint
torch.distributed.init_process_group("gloo")
data, folder, rank = *sys.argv[1:], os.environ["RANK"]
torch.manual_seed(0)
network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 2))
settings = dict(epochs=3, batch_size=8, shift=0, flip=False, device="cpu")
save = Checkpoint.save
def stop(self, *state):
    save(self, *state)
    raise KeyboardInterrupt
Checkpoint.save = stop
try:
    train(data, network, checkpoint=f"{folder}/checkpoint{rank}", **settings)
except KeyboardInterrupt:
    Checkpoint.save = save
run = train(data, network, checkpoint=f"{folder}/checkpoint{rank}", **settings)
torch.save(run.model.network.state_dict(), f"{folder}/weights{rank}")
torch.distributed.destroy_process_group()
"""


def save_data(path, shape=(8, 8, 1), seed=0):
    x = np.random.default_rng(seed).integers(4, size=(24, *shape), dtype=np.uint8)
    np.savez(path, x=x, y=np.arange(len(x)) % 2)
    return str(path)


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, *map(str, arguments)],
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_killed_run_resumes_to_the_same_file(tmp_path, capsys):
    def command(output, *more):
        size = "--arch spikformer_cifar --width 16 --depth 1 --heads 2 --time-steps 2 --device cpu"
        recipe = "--epochs 4 --batch-size 8 --validation 6 --bsa 1 --mixup 1 --cutmix 1 --shift 1"
        files = ["--data", data, "-o", str(tmp_path / output)]
        return ["train", *size.split(), *recipe.split(), "--weight-bits=4", "--json", *files, *more]

    data = save_data(tmp_path / "data.npz")
    same_threads = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    stalling = [sys.executable, "-c", STALLING, *command("killed")]
    with subprocess.Popen(stalling, stdout=subprocess.PIPE, env=same_threads) as process:
        line = process.stdout.readline()
        process.kill()
    assert (line, process.returncode) == (b"saved\n", -signal.SIGKILL)

    for change, message in [
        (["--bsa", "2"], "bsa was 1.0 and is now 2.0"),
        (["--data", save_data(tmp_path / "other.npz", seed=1)], "the data has changed"),
        (["--heads", "4"], "the starting model has changed"),
    ]:
        assert main(command("killed", *change)) == 2
        assert message in capsys.readouterr().err

    assert main(command("killed")) == 0
    resumed = capsys.readouterr()
    assert "Resuming after epoch 2" in resumed.err
    assert main(command("whole")) == 0
    assert json.loads(resumed.out)["history"] == json.loads(capsys.readouterr().out)["history"]
    assert (tmp_path / "killed").read_bytes() == (tmp_path / "whole").read_bytes()
    assert not list(tmp_path.glob("*.checkpoint"))


def test_dropout_resumes_too_and_a_damaged_checkpoint_is_refused(tmp_path, monkeypatch):
    def run(**settings):
        return train(data, network, epochs=2, device="cpu", **settings).model.network.state_dict()

    def stop(self, *state, save=Checkpoint.save):
        save(self, *state)
        raise KeyboardInterrupt

    data, path = save_data(tmp_path / "data.npz"), tmp_path / "checkpoint"
    network = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, 2))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", stop)
        run(checkpoint=path)
    torch.testing.assert_close(run(checkpoint=path), run(), rtol=0, atol=0)
    _, header, arrays = container.read(path, KIND)
    for wrong in ({}, arrays), (header | {"history": 3}, arrays), (header, {"0/step": np.ones(1)}):
        container.write(path, KIND, 1, *wrong)
        with pytest.raises(InputError, match="cannot be resumed"):
            run(checkpoint=path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        run(checkpoint=path)


def test_two_processes_write_and_print_once_despite_unused_parameters(tmp_path):
    data, output = save_data(tmp_path / "data.npz", (2, 2, 32, 32)), tmp_path / "model"
    size = "--arch spikformer_dvs --width 16 --depth 1 --heads 2 --device cpu"
    recipe = "--epochs 2 --batch-size 8 --validation 7 --bsa 1 --json"
    files = ["--data", data, "-o", output]
    result = json.loads(torchrun("-m", "bishop", "train", *size.split(), *recipe.split(), *files))
    assert {path.name for path in tmp_path.iterdir()} == {"data.npz", "model"}
    held_out = tuple(np.load(data)[key][result["held_out"]] for key in "xy")
    accuracy = evaluate(load_model(output), held_out).accuracy
    assert result["history"][-1]["validation_accuracy"] == accuracy


@pytest.mark.long
def test_two_processes_resume_and_learn_what_one_does(tmp_path):
    data, script = save_data(tmp_path / "data.npz"), tmp_path / "script.py"
    script.write_text(TEAM)
    torchrun(script, data, tmp_path)
    assert [path.name for path in tmp_path.glob("checkpoint*")] == ["checkpoint0"]
    first, second = (torch.load(tmp_path / f"weights{rank}") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
    alone = train(data, network, epochs=3, batch_size=8, shift=0, flip=False, device="cpu")
    torch.testing.assert_close(first, alone.model.network.state_dict())
