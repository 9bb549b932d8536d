"""A compiled program, and its file."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from bishop_hw import isa, layouts, numbers
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_hw.executable import Executable
from bishop_hw.reprs import one_line
from bishop_sw import container, headers
from bishop_sw.compiler.consistency import check_consistency
from bishop_sw.compiler.inputs import InputLayout
from bishop_sw.compiler.tensors import ceil_div
from bishop_sw.data import Preprocessing
from bishop_sw.graph import storage
from bishop_sw.graph.nodes import Graph, Input, Integers
from bishop_sw.models.pafs_head import Head

logger = logging.getLogger(__name__)

KIND = "program"
VERSION = 1
"""Of the file's form. The instruction set has a version of its own."""

Header = dict[str, Any]
Arrays = dict[str, NDArray[Any]]
_POSITIVE = Annotated[int, msgspec.Meta(ge=1)]

ORIGIN_FIELDS = (
    *("layer", "sample", "first_group", "groups", "first_row", "rows", "first_column", "columns"),
    *("first_chunk", "chunks", "start", "group_stride", "chunk_stride", "row_stride"),
)
"""The columns of `Program.origins`. All but `layer` describe the tile of spikes that is written;
`groups` is 0 where there is none."""


@dataclass(frozen=True, kw_only=True)
class LayerInfo:
    """What the compiler knew and chose for one layer."""

    name: str
    kind: str
    spikes: str | None
    """The graph node whose spikes it makes."""
    homes: dict[str, str]
    """For its `stream` and its `spikes`: memory, chip or fused."""
    tile: list[int] | None
    """Groups, rows and columns; none if the layer is fused into another."""
    span: int | None = None
    """The chunks of time in a tile, if it does not have all."""
    dense_adds: int
    """Adds for one sample, if every input were a spike."""
    density: float | None
    active_bundles: float | None
    """These two are of its input, in calibration."""
    threshold: float | None
    word_cycles: float | None = None
    """What the cores take for each word that a convolution scans, at that activity."""
    kept_queries: float = 1
    kept_keys: float = 1
    """The shares of its tokens that ECP leaves an attention layer."""
    keys: int | None = None
    """Those that a product holds in the attention core at a time."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Program:
    """Everything needed to run a model on one config, and to check the result."""

    executable: Executable
    graph: Graph
    batch: int
    inputs: tuple[InputLayout, ...]
    layers: tuple[LayerInfo, ...]
    origins: Integers
    """A row of `ORIGIN_FIELDS` for each compute instruction."""
    places: dict[str, Integers]
    """Where the channels of each spiking node lie among its groups."""
    estimated_cycles: int
    """Of a run, by the timeline. It is 0 until `bishop_sim.program.timed` has seen the program."""
    preprocessing: Preprocessing | None = None
    board: str | None = None
    board_facts: dict[str, Any] | None = None
    """Its clocks and memory, so that the program runs without the board's file."""
    readout_places: tuple[Integers, ...] = ()
    """As `places`, for each of the graph's readouts."""
    pafs: Head | None = None
    """What the host does with the readouts."""
    weights_digest: str | None = None
    """Of the float model that it was compiled from."""
    baseline: bytes | None = None
    """That model's file, for the float accuracy. It plays no part in a run."""

    __repr__ = one_line

    @property
    def config(self) -> Config:
        return self.executable.config

    @property
    def adds_per_cycle(self) -> int:
        """The cores' peak with this program's weights."""
        pairs = self.graph.precision.weight_bits == numbers.NIBBLE_BITS
        return self.config.adds_per_cycle * (self.config.tile_groups if pairs else 1)

    def instructions(self, engine: isa.Engine) -> list[isa.Instruction]:
        try:
            found = isa.disassemble(engine, self.executable.image, self.executable.entries[engine])
            if engine == isa.Engine.COMPUTE and len(found) > len(self.origins):
                raise ValueError("they have no end")
        except ValueError as error:
            raise InputError(
                f"The program's {engine.name.lower()} instructions are damaged: {error}. "
                "Compile it again."
            ) from error
        return found

    def pack(self, samples: NDArray[np.uint8]) -> bytes:
        """The input of one run, from up to `batch` samples; a short batch is filled with zeros."""
        node = self.graph.nodes[0]
        assert isinstance(node, Input)
        timed = (self.graph.steps, *node.shape)
        shape = node.shape if node.still else timed
        if samples.dtype != np.uint8 or samples.shape[1:] != shape or len(samples) > self.batch:
            raise InputError(
                f"The program takes up to {self.batch} uint8 samples of shape {tuple(shape)}, "
                f"not {samples.dtype} of shape {samples.shape}. Prepare them as its model does."
            )
        batch = np.zeros((self.batch, *shape), np.uint8)
        batch[: len(samples)] = samples
        return b"".join(
            layout.pack(self.config, sample if layout.still else np.broadcast_to(sample, timed))
            for layout in self.inputs
            for sample in batch
        )

    def unpack(self, output: bytes) -> Integers:
        """The accelerator's logits of one run, `batch` x classes."""
        cells = layouts.unpack_stream(self.config, output[self.output_spans[0]])
        by_sample = cells[..., 0].reshape(self.batch, -1)
        return by_sample[:, : self.graph.nodes[-1].shape.channels].astype(np.int64)

    def unpack_readouts(self, output: bytes) -> tuple[Integers, ...]:
        """Each readout of one run, `batch` x steps x channels."""
        config, steps = self.config, self.graph.steps
        shape = (self.batch, -1, ceil_div(steps, config.steps), 1, 1, config.channels, config.steps)
        readouts = []
        for span, places in zip(self.output_spans[1:], self.readout_places, strict=True):
            samples = layouts.unpack_stream(config, output[span]).reshape(shape)
            sums = [layouts.from_cells(cells)[:steps, places, 0, 0] for cells in samples]
            readouts.append(np.array(sums, np.int64))
        return tuple(readouts)

    @property
    def output_spans(self) -> list[slice]:
        """The bytes of a run's output that hold the logits, and then each readout."""
        config = self.config
        cell_bytes = layouts.word_bytes(config, isa.Buffer.STREAM) * config.beats
        group_bytes = self.batch * ceil_div(self.graph.steps, config.steps) * cell_bytes
        ends = [self.executable.output_bytes]
        for places in reversed(self.readout_places):
            ends.insert(0, ends[0] - ceil_div(int(places.max()) + 1, config.channels) * group_bytes)
        return [slice(start, end) for start, end in pairwise([0, *ends])]

    def answer(self, logits: Integers, readouts: Sequence[Integers]) -> Integers:
        """The model's logits, from the accelerator's outputs. They differ only after PAFS."""
        return self.pafs.answer(self.graph, readouts) if self.pafs else logits

    def save(self, path: Path | str) -> None:
        graph_header, arrays = storage.to_arrays(self.graph)
        executable = {**vars(self.executable), "config": self.config.to_dict()}
        arrays["image"] = np.frombuffer(executable.pop("image"), np.uint8)
        arrays["origins"] = self.origins.astype(np.int32)
        arrays |= {f"places.{name}": each.astype(np.int32) for name, each in self.places.items()}
        header = {
            "executable": executable,
            "graph": graph_header,
            "batch": self.batch,
            "inputs": [asdict(layout) for layout in self.inputs],
            "layers": [asdict(layer) for layer in self.layers],
            "estimated_cycles": self.estimated_cycles,
            "preprocessing": self.preprocessing and self.preprocessing.to_dict(),
            "board": self.board,
            "board_facts": self.board_facts,
        }
        if self.weights_digest:
            header["weights_digest"] = self.weights_digest
        if self.baseline:
            arrays["baseline"] = np.frombuffer(self.baseline, np.uint8)
        for index, places in enumerate(self.readout_places):
            arrays[f"readout_places.{index}"] = places.astype(np.int32)
        if self.pafs:
            header["pafs"], weights = self.pafs.to_arrays()
            arrays |= weights
        container.write(path, KIND, VERSION, header, arrays)

    @staticmethod
    def load(path: Path | str) -> "Program":
        _, header, arrays = container.read(path, KIND, VERSION)
        with _reading(path):
            its_set = msgspec.convert(header["executable"].get("instruction_set", 1), _POSITIVE)
        if its_set > isa.VERSION:
            raise InputError(
                f"{path} is for instruction set {its_set}, and this release knows up to "
                f"{isa.VERSION}. Upgrade bishop-rtl."
            )
        with _reading(path):
            config = Config().with_settings(header["executable"]["config"])
            graph = storage.from_arrays(header["graph"], arrays)
            beside = _beside_the_code(header, arrays, graph)
        if its_set < isa.VERSION:
            program = _lowered_again(path, its_set, header, graph, config)
        with _reading(path):
            if its_set == isa.VERSION:
                program = _as_stored(header, arrays, graph, config)
            program = replace(program, **beside)
            check_consistency(program, dict(zip(ORIGIN_FIELDS, program.origins.T, strict=True)))
        return program


@contextmanager
def _reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except headers.FAULTS as error:
        raise InputError(
            f"{path} is not a valid program ({headers.describe(error)}). Compile it again."
        ) from error


def _beside_the_code(header: Header, arrays: Arrays, graph: Graph) -> dict[str, Any]:
    """The fields that no instruction set changes."""
    rule, facts = header["preprocessing"], header.get("board_facts")
    names = {name: header.get(name) for name in ("board", "weights_digest")}
    return headers.checked(Program, names) | {
        "board_facts": None if facts is None else dict(facts),
        "preprocessing": None if rule is None else Preprocessing.from_dict(rule),
        "pafs": Head.from_arrays(header["pafs"], arrays, graph) if "pafs" in header else None,
        "baseline": arrays["baseline"].tobytes() if "baseline" in arrays else None,
    }


def _lowered_again(
    path: Path | str, its_set: int, header: Header, graph: Graph, config: Config
) -> Program:
    from bishop_sw.compiler.upgrade import StoredLayer, lower_again  # the compiler imports us

    with _reading(path):
        batch = msgspec.convert(header["batch"], _POSITIVE)
        layers = msgspec.convert(header["layers"], list[StoredLayer])
    origin = f"{path} was compiled for instruction set {its_set}"
    try:
        program = lower_again(graph, config, batch, layers)
    except InputError as error:
        raise InputError(f"{origin}, and cannot be lowered to {isa.VERSION}. {error}") from error
    logger.warning(
        "%s, so it was lowered again for set %d. Its logits are the same. Compile its model "
        "again to tune its speed.",
        *(origin, isa.VERSION),
    )
    return program


def _as_stored(header: Header, arrays: Arrays, graph: Graph, config: Config) -> Program:
    stored, image = header["executable"], arrays["image"].tobytes()
    if arrays["origins"].shape[1:] != (len(ORIGIN_FIELDS),):
        raise ValueError(f"its origins have the shape {arrays['origins'].shape}")
    # A file that names no instruction set has the planner's cost in place of an estimate.
    cycles = header["estimated_cycles"] if "instruction_set" in stored else 0
    return headers.restore(
        Program,
        {"batch": header["batch"], "estimated_cycles": cycles},
        executable=headers.restore(Executable, stored, config=config, image=image),
        graph=graph,
        inputs=tuple(headers.restore(InputLayout, each) for each in header["inputs"]),
        layers=tuple(headers.restore(LayerInfo, each) for each in header["layers"]),
        origins=arrays["origins"].astype(np.int64, casting="safe"),
        places={
            name.removeprefix("places."): array.astype(np.int64, casting="safe")
            for name, array in arrays.items()
            if name.startswith("places.")
        },
        readout_places=tuple(
            arrays[f"readout_places.{index}"].astype(np.int64, casting="safe")
            for index in range(len(graph.readouts))
        ),
    )
