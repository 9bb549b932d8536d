"""Every parser, by name. The tests and scripts/fuzz take up whatever is added here."""

from collections.abc import Callable
from functools import partial
from importlib.resources import files

from bishop.sweeping.spec import read_spec
from bishop_fpga.asic.cells import read_library
from bishop_fpga.boards.description import read_board
from bishop_hw import PRESETS, Config
from bishop_sw.checkpoints.reader import read_checkpoint
from bishop_sw.methods.probe.folder import read_scorer
from verification import tiny_library
from verification.fuzz import data, link, networks, recordings, results, sweeps
from verification.fuzz.mutations import in_gzip, in_json, in_npy, in_safetensors, in_zip
from verification.fuzz.oracle import Target

_events, _images = data.reader(data.FRAMES), data.reader(data.IMAGES)
_either = data.reader(data.IMAGES, data.FRAMES)


def _recorded(file_name: str, *writers: Callable[[recordings.Events], bytes]) -> Target:
    return Target(file_name, lambda: [write(recordings.EVENTS) for write in writers], _events)


def _result(file_name: str) -> Target:
    seeds = results.stored(f"v1.results/{file_name}")
    return Target(file_name, seeds, results.read_result, in_json)


def toml(config: Config) -> bytes:
    return "".join(f"{name} = {value}\n" for name, value in config.to_dict().items()).encode()


def _configs() -> list[bytes]:
    return [toml(PRESETS["large"]), b'# A note\npreset = "demo"\ntokens = 0x1\nsteps = "4"\n']


def _boards() -> list[bytes]:
    folder = files("bishop_fpga.boards")
    own = b'\n[uart]\nrx = "A1"\ntx = "B2"\n[sdram.chip]\nrow_bits = 13\nt_rp = 20.5\n'
    return [(folder / "ulx3s-85f.toml").read_bytes() + own, (folder / "ecpix-5.toml").read_bytes()]


def _libraries() -> list[bytes]:
    return [tiny_library.cells().encode(), tiny_library.macro().encode()]


TARGETS: dict[str, Target] = {
    "nmnist": _recorded("a.bin", recordings.nmnist),
    "aedat2": _recorded("a.aedat", recordings.dvs128, recordings.davis, recordings.v2e),
    "aedat3": _recorded("a.aedat", recordings.aedat3),
    "aedat4": _recorded("a.aedat4", recordings.aedat4),
    "dat": _recorded("a.dat", recordings.dat),
    "evt": _recorded("a.raw", recordings.evt2, recordings.evt3),
    "evt21": _recorded("a.raw", recordings.evt21, partial(recordings.evt21, order="legacy")),
    "hdf5": Target("a.h5", data.hdf5_files, _either, effort=2),
    "gestures": Target("a.zip", data.gestures, _events, in_zip, effort=2),
    "label_table": Target("a.zip", data.label_tables, _images, in_zip, effort=2),
    "features": Target("a.npz", data.sequences, data.reader(data.SEQUENCES), in_zip),
    "text": Target("a.csv", data.texts, _events, effort=3),
    "npy": Target("a.npy", data.arrays, _either, in_npy, effort=2),
    "npz": Target("a.npz", data.named_arrays, _either, in_zip, effort=4),
    "idx": Target("a-idx3-ubyte.gz", data.idx_files, _images, in_gzip),
    "cifar_binary": Target("test_batch.bin", data.cifar_records, _images),
    "cifar_pickle": Target("test_batch", data.cifar_pickles, _images),
    "picture": Target("a.png", data.pictures, _images, effort=2),
    "folders": Target("a.zip", data.folders, _either, in_zip, effort=4),
    "checkpoint": Target("a.pth", networks.checkpoints, read_checkpoint, in_zip, effort=2),
    "weights": Target("a.safetensors", networks.weights, networks.read_weights, in_safetensors, 4),
    "shards": Target("a.index.json", networks.shard_indexes, networks.read_shards, in_json),
    "check": Target("a.npz", networks.checks, networks.read_check, in_zip, effort=4),
    "model": Target("a.model", networks.models, networks.read_model, in_safetensors, effort=5),
    "nir": Target("a.nir", networks.nir_graphs, networks.read_nir, networks.spoil_nir, 3),
    "graph": Target("a.graph", networks.graphs, networks.read_graph, in_safetensors, effort=4),
    "program": Target("a.program", networks.programs, networks.read_program, in_safetensors, 6),
    "pafs": Target(
        "a.program", results.stored("pafs.v1.program"), results.read_head, in_safetensors
    ),
    "tokens": Target("a.npz", results.tokens, results.read_tokens, in_zip),
    "scorer": Target("a.scorer", results.stored("v1.scorer"), read_scorer, in_safetensors),
    "instructions": Target("image", networks.instruction_lists, networks.read_instructions),
    "config": Target("a.toml", _configs, Config.load),
    "board": Target("a.toml", _boards, read_board),
    "liberty": Target("a.lib", _libraries, read_library, effort=2),
    "sweep": Target("a.toml", sweeps.files, read_spec),
    "sweep_json": _result("sweep.json"),
    "build_json": _result("report.json"),
    "measurement": _result("v1.program.measured.json"),
    "link": Target("replies", link.replies, link.read_replies),
}
