"""PROGRAM.measured.json: all that the page shows of a program, so that it needs no simulator."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from bishop_fpga.records import Amount, Count, Number, Positive, Share, Size, restore
from bishop_hw.files import atomic_file, digest

FORMAT_VERSION = 1
SUFFIX = ".measured.json"

_SOME = msgspec.Meta(min_length=1)


class LayerInput(msgspec.Struct):
    """A convolution's input in calibration, and the stratifier's threshold for it."""

    name: str
    density: Share
    active_bundles: Share
    threshold: Amount | None


class Compiled(msgspec.Struct):
    """What the program file itself tells."""

    board: str | None
    clock_mhz: Positive | None
    config: dict[str, Count]
    bundle: tuple[Size, Size]
    """Tokens and steps."""
    adds_per_cycle: Size
    bytes_per_cycle: Size
    """Read and written together."""
    batch: Size
    weight_bits: Size
    estimated_cycles: Count
    inputs: list[LayerInput]


class Layer(msgspec.Struct):
    """A `LayerProfile`, as the mean of the runs."""

    name: str
    cycles: Amount
    busy: dict[str, Amount]
    stalls: dict[str, Amount]
    dense_adds: Amount
    sparse_adds: Amount
    bytes_read: Amount
    bytes_written: Amount
    roofline_cycles: Amount
    bound_by: str

    @property
    def adds(self) -> float:
        return self.dense_adds + self.sparse_adds

    @property
    def bytes_moved(self) -> float:
        return self.bytes_read + self.bytes_written


class Timeline(msgspec.Struct):
    """The first run."""

    cycles: Size
    lanes: Annotated[dict[str, Annotated[list[Share], _SOME]], _SOME]
    """How busy each unit was, in equal slices of the run."""
    layers: list[tuple[str, Count]]
    """Each turn of a layer, and the cycle at which it ended. Fused layers have many turns."""


class Simulation(msgspec.Struct):
    """Runs of the RTL. Every spike and logit was compared with the golden model's."""

    samples: Size
    compared: Count
    mismatches: Count
    first_mismatch: str | None
    cycles: Positive
    """Of a run, on average."""
    layers: Annotated[list[Layer], _SOME]
    timeline: Timeline

    @property
    def dense_share(self) -> float | None:
        adds = sum(layer.adds for layer in self.layers)
        return sum(layer.dense_adds for layer in self.layers) / adds if adds else None


class ClassScore(msgspec.Struct):
    name: str
    samples: Size
    integer_hits: Count
    float_hits: Count

    def __post_init__(self) -> None:
        if max(self.integer_hits, self.float_hits) > self.samples:
            raise ValueError("a class has more right answers than samples")


class FloatModel(msgspec.Struct):
    name: str
    same_answers: Share
    logits: list[tuple[Number, Number]]
    """The float and the integer model's, of the first samples."""


class Accuracy(msgspec.Struct):
    classes: Annotated[list[ClassScore], _SOME]
    model: FloatModel | None

    @property
    def samples(self) -> int:
        return sum(each.samples for each in self.classes)

    @property
    def integer_hits(self) -> int:
        return sum(each.integer_hits for each in self.classes)

    @property
    def float_hits(self) -> int:
        return sum(each.float_hits for each in self.classes)

    @property
    def as_integers(self) -> float:
        return self.integer_hits / self.samples

    @property
    def in_floats(self) -> float | None:
        return self.float_hits / self.samples if self.model else None


class Picture(msgspec.Struct):
    answer: str
    width: Size
    rgb: Annotated[bytes, _SOME]

    def __post_init__(self) -> None:
        if len(self.rgb) % (3 * self.width):
            raise ValueError("a picture's last row is short")


class Selection(msgspec.Struct):
    """Which tokens of a grid one step of pruning left, for each picture, counted row by row."""

    name: str
    rows: Annotated[int, msgspec.Meta(ge=1, le=4096)]
    columns: Annotated[int, msgspec.Meta(ge=1, le=4096)]
    kept: Annotated[list[list[Count]], _SOME]

    def __post_init__(self) -> None:
        if any(token >= self.rows * self.columns for tokens in self.kept for token in tokens):
            raise ValueError("a kept token lies outside the grid")


class Tokens(msgspec.Struct):
    pictures: list[Picture]
    selections: list[Selection]

    def __post_init__(self) -> None:
        if any(len(each.kept) != len(self.pictures) for each in self.selections):
            raise ValueError("the kept tokens are not those of the pictures")


class Measurement(msgspec.Struct):
    data: str
    program: Compiled
    simulation: Simulation
    accuracy: Accuracy | None
    """None if the data has no labels."""
    tokens: Tokens | None
    program_sha256: str = ""
    format_version: int = FORMAT_VERSION

    def save_beside(self, program: Path) -> Path:
        path = path_beside(program)
        stamped = msgspec.structs.replace(self, program_sha256=digest(program))
        with atomic_file(path) as scratch:
            scratch.write_bytes(msgspec.json.encode(stamped) + b"\n")
        return path


def path_beside(program: Path) -> Path:
    return program.with_name(program.name + SUFFIX)


def read_measurement(stored: dict[str, Any]) -> Measurement:
    return restore(Measurement, stored, FORMAT_VERSION)
