"""The instruction set.

Three engines run at once, each on its own list of instructions: load and store on `Transfer`,
compute on `Compute`. An instruction starts when its engine is free and the other engines have
finished as many instructions as its `Header` asks.

Compute instructions address *cells*: one group of channels, of one token, over one chunk of time
steps. A cell is one word of the spike buffer, or `Config.beats` words of the stream buffer.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum

from bishop_hw import numbers
from bishop_hw.encoding import bits, count, decode, encode, layout

VERSION = 1
"""Goes up whenever an instruction or a layout in memory changes."""
ADDRESS_BITS = 16
THRESHOLD_FRACTION_BITS = 2


class Engine(IntEnum):
    LOAD = 0
    COMPUTE = 1
    STORE = 2


class Opcode(IntEnum):
    """Zero is no instruction, so that running into blank memory is a fault."""

    END = 1
    MOVE = 2  # load and store engines
    CONVOLVE = 3  # spike buffer -> stratifier -> dense and sparse cores -> spike generator
    POOL = 4  # stream buffer -> spike generator
    KEYS = 5  # spike buffer -> attention core
    VALUES = 6
    ATTEND = 7  # queries from the spike buffer -> attention core -> spike generator
    MARK = 8  # spike buffer -> attention core, which notes the rows that ECP drops
    SCORE = 9  # logits from the stream buffer -> token selector -> spike generator
    RANK = 10  # scores from the stream buffer -> token selector, which notes the best
    GATHER = 11  # stream buffer -> token selector, which drops tokens -> spike generator


ATTENTION_OPCODES = (Opcode.KEYS, Opcode.VALUES, Opcode.ATTEND, Opcode.MARK)
SELECTOR_OPCODES = (Opcode.SCORE, Opcode.RANK, Opcode.GATHER)


class Buffer(IntEnum):
    SPIKES = 0
    STREAM = 1
    WEIGHTS = 2
    SCALES = 3


class Fold(IntEnum):
    """How the spike generator joins the steps of a bundle into one value for all of them."""

    NONE = 0
    SUM = 1  # the sum over time
    BITS = 2  # step t holds bit t of a still image


@dataclass(frozen=True)
class Header:
    opcode: Opcode = bits(4)
    after: tuple[int, ...] = bits(20, length=len(Engine))
    """How many instructions each `Engine` must have finished."""


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """Moves `planes` x `rows` runs of memory to or from consecutive words of a buffer."""

    header: Header = Header()
    memory_address: int = bits(32)
    row_stride: int = bits(32)
    plane_stride: int = bits(32)
    run_words: int = count(20)
    """Words of the memory port in each run."""
    rows: int = count(12)
    planes: int = count(16)
    buffer_address: int = bits(18)
    buffer_words: int = count(18)
    buffer: Buffer = bits(2)
    nibbles: bool = bits(1)
    """Memory holds 4-bit weights, which the load engine widens."""


OFFSET_FIELDS = ("memory_address", "row_stride", "plane_stride")


def _increments(counts: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """What to add when each loop advances and all those inside it start again."""
    increments, inner_span = [], 0
    for loop_count, stride in zip(reversed(counts), reversed(strides), strict=True):
        increments.append((stride - inner_span) % (1 << ADDRESS_BITS))
        inner_span += (loop_count - 1) * stride
    return tuple(reversed(increments))


@dataclass(frozen=True)
class ScanPath:
    """The cell that a `Scan` reads: a start, and an increment for each of its loops."""

    start: int = bits(ADDRESS_BITS)
    increments: tuple[int, ...] = bits(ADDRESS_BITS, length=8)

    @staticmethod
    def of(start: int, counts: Sequence[int], strides: Sequence[int]) -> "ScanPath":
        return ScanPath(start % (1 << ADDRESS_BITS), _increments(counts, strides))


@dataclass(frozen=True)
class TilePath:
    """The first cell of each tile of a `Drain`, over its four outer loops."""

    enable: bool = bits(1)
    start: int = bits(ADDRESS_BITS)
    increments: tuple[int, ...] = bits(ADDRESS_BITS, length=4)

    @staticmethod
    def of(start: int, counts: Sequence[int], strides: Sequence[int]) -> "TilePath":
        return TilePath(True, start, _increments(counts, strides))


@dataclass(frozen=True, kw_only=True)
class Scan:
    """Eight nested loops of reads. The outer four choose a tile, the inner three are its window.

    A read at row `first_row + row * row_stride + kernel row`, and likewise for columns, is padding
    unless it lies within `height` x `width`. Weight blocks follow the window, group after group.
    """

    groups: int = count(10)
    rows: int = count(10)
    columns: int = count(10)
    chunks: int = count(6)
    planes: int = count(10)
    words: int = count(10)
    kernel_rows: int = count(8)
    kernel_columns: int = count(8)
    path: ScanPath = ScanPath()
    first_row: int = bits(9, signed=True)
    first_column: int = bits(9, signed=True)
    row_stride: int = bits(8)
    column_stride: int = bits(8)
    height: int = bits(11)
    width: int = bits(11)
    weight_block: int = bits(14)
    pass_words: int = count(9)
    """The cores drain after this many words, and at the end of a window."""
    one_token: bool = bits(1)
    """Only the first token of each bundle is read, as strides need."""


SCAN_LOOPS = tuple(item.name for item in fields(Scan)[:8])


@dataclass(frozen=True, kw_only=True)
class Neurons:
    decay: int = bits(numbers.DECAY_BITS + 1)
    threshold: int = bits(numbers.MEMBRANE_BITS, signed=True)
    reset: int = bits(numbers.MEMBRANE_BITS, signed=True)
    subtractive: bool = bits(1)
    one_bit: bool = bits(1)
    """The neurons see only bit `bit` of each value, which is how bit planes are made."""
    bit: int = bits(4)


@dataclass(frozen=True, kw_only=True)
class Drain:
    """What the spike generator does with the sums. Each tile comes in `planes` x `parts` passes.

    Passes are added up, or `maximum` takes the greatest. Bit planes come highest first, and the
    total is shifted up as each begins. The total is then scaled, `residual` is added, and the
    result goes to `stream`, and through the neurons to `spikes`.
    """

    groups: int = count(10)
    rows: int = count(10)
    columns: int = count(10)
    chunks: int = count(6)
    planes: int = count(4)
    parts: int = count(14)
    tokens: int = count(2)
    last_tokens: int = count(2)
    """Tokens of the last column that exist..."""
    one_token: bool = bits(1)
    """...and of the others too, when strides leave one token in each."""
    last_steps: int = count(3)
    """Steps of the last chunk that exist."""
    fold: Fold = bits(2)
    maximum: bool = bits(1)
    signed: bool = bits(1)
    """The first plane is a sign bit."""
    resume: bool = bits(1)
    """Go on from the totals that the previous instruction suspended..."""
    new_plane: bool = bits(1)
    """...after shifting them up."""
    suspend: bool = bits(1)
    scale_group: int = bits(11)
    shared_scale: bool = bits(1)
    """All groups use the first one's scales."""
    residual: TilePath = TilePath()
    stream: TilePath = TilePath()
    spikes: TilePath = TilePath()
    neurons: Neurons = Neurons()


@dataclass(frozen=True, kw_only=True)
class Sparsity:
    """The operands of ECP and of token pruning."""

    bundle_tokens: int = bits(2)
    bundle_steps: int = bits(3)
    """These two are the base-2 logarithms of the sides of ECP's bundle."""
    count: int = bits(11)
    """The classes for SCORE, and the tokens to keep for RANK."""
    rest: bool = bits(1)
    """GATHER takes the tokens that are not kept."""


@dataclass(frozen=True, kw_only=True)
class Compute:
    header: Header = Header()
    scan: Scan = Scan()
    drain: Drain = Drain()
    threshold: int = bits(8)
    """A bundle with more quarters of a spike than this goes to the dense core. For attention,
    ECP's threshold; with 0 the marks are ignored."""
    sparsity: Sparsity = Sparsity()


@dataclass(frozen=True)
class Scale:
    """One channel's entry in the scale buffer."""

    multiplier: int = bits(numbers.MULTIPLIER_BITS)
    shift: int = bits(2)
    """An index into `numbers.SHIFTS`."""
    bias: int = bits(numbers.BIAS_BITS, signed=True)


SCALE_BYTES = 8

Instruction = Transfer | Compute
FORMATS: dict[Engine, type] = {
    Engine.LOAD: Transfer,
    Engine.COMPUTE: Compute,
    Engine.STORE: Transfer,
}
OPCODES: dict[Engine, tuple[Opcode, ...]] = {
    Engine.LOAD: (Opcode.MOVE,),
    Engine.COMPUTE: (Opcode.CONVOLVE, Opcode.POOL, *ATTENTION_OPCODES, *SELECTOR_OPCODES),
    Engine.STORE: (Opcode.MOVE,),
}
INSTRUCTION_BYTES = {engine: -(-layout(kind).size // 256) * 32 for engine, kind in FORMATS.items()}
"""Whole words of the widest memory port."""


def assemble(engine: Engine, instructions: Sequence[Instruction]) -> bytes:
    size = INSTRUCTION_BYTES[engine]
    return b"".join(encode(instruction).to_bytes(size, "little") for instruction in instructions)


def disassemble(engine: Engine, image: bytes, entry: int) -> list[Instruction]:
    """The instructions from offset `entry` up to, and without, the END."""
    size = INSTRUCTION_BYTES[engine]
    instructions: list[Instruction] = []
    for offset in range(entry, len(image), size):
        word = int.from_bytes(image[offset : offset + size], "little")
        instruction: Instruction = decode(FORMATS[engine], word)
        if instruction.header.opcode == Opcode.END:
            break
        instructions.append(instruction)
    return instructions
