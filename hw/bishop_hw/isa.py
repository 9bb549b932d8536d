"""The instruction set.

Three engines run at once, each on its own list of instructions: load and store on `Move`, compute
on the rest. Each opcode has a record of its name. A field lies at the same place in every record
that has it, so that a unit can read it whatever the opcode.

Compute instructions address *cells*: one group of channels, of one token, over one chunk of time
steps. A cell is one word of the spike buffer, or `Config.beats` words of the stream buffer.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import ClassVar

from bishop_hw import numbers
from bishop_hw.encoding import Record, bits, count, decode, encode, members, part, size

VERSION = 2
"""Goes up whenever an instruction or a layout in memory changes."""
OPCODE_BITS = 4
ADDRESS_BITS = 16
THRESHOLD_FRACTION_BITS = 2


class Engine(IntEnum):
    LOAD = 0
    COMPUTE = 1
    STORE = 2


class Opcode(IntEnum):
    """Zero is no instruction, so that running into blank memory is a fault."""

    END = 1
    MOVE = 2
    CONVOLVE = 3
    POOL = 4
    KEYS = 5
    VALUES = 6
    ATTEND = 7
    MARK = 8
    SCORE = 9
    RANK = 10
    GATHER = 11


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


def _increments(counts: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """What to add when each loop advances and all those inside it start again."""
    increments, inner_span = [], 0
    for loop_count, stride in zip(reversed(counts), reversed(strides), strict=True):
        increments.append((stride - inner_span) % (1 << ADDRESS_BITS))
        inner_span += (loop_count - 1) * stride
    return tuple(reversed(increments))


class ScanPath(Record):
    """The cell that a `Scan` reads."""

    start: int = bits(ADDRESS_BITS, "The first cell")
    increments: tuple[int, ...] = bits(ADDRESS_BITS, "Added as each loop advances", length=8)

    @staticmethod
    def of(start: int, counts: Sequence[int], strides: Sequence[int]) -> "ScanPath":
        return ScanPath(start % (1 << ADDRESS_BITS), _increments(counts, strides))


class TilePath(Record):
    """The first cell of each tile of a `Drain`, over its four outer loops."""

    enable: bool = bits(1, "The path is in use")
    start: int = bits(ADDRESS_BITS, "The first tile's cell")
    group_stride: int = bits(ADDRESS_BITS, "Cells from one group to the next")
    increments: tuple[int, ...] = bits(ADDRESS_BITS, "Added as each inner loop advances", length=3)

    @staticmethod
    def of(start: int, counts: Sequence[int], strides: Sequence[int]) -> "TilePath":
        increments = _increments(counts[1:], strides[1:])
        return TilePath(True, start, strides[0] % (1 << ADDRESS_BITS), increments)


class Scan(Record):
    """Eight nested loops of reads. The outer four choose a tile, the inner three are its window.

    A read at row `first_row + row * row_stride + kernel row`, and likewise for columns, is padding
    unless it lies within `height` x `width`. Weight blocks follow the window, group after group.
    """

    groups: int = count(10, "Outermost loop; each turn has new weights")
    rows: int = count(10, "Loop that moves the window down")
    columns: int = count(10, "Loop that moves the window across")
    chunks: int = count(6, "Loop over tiles at one place")
    planes: int = count(10, "Loop over the windows of one tile")
    words: int = count(10, "Loop over the depth of a window")
    kernel_rows: int = count(8, "Loop down a window")
    kernel_columns: int = count(8, "Loop across a window")
    path: ScanPath = part(ScanPath, "Where to read")
    first_row: int = bits(9, "Top of the first window", signed=True)
    first_column: int = bits(9, "Left of the first window", signed=True)
    row_stride: int = bits(8, "Rows from one window to the next")
    column_stride: int = bits(8, "Columns from one window to the next")
    height: int = bits(11, "Rows that are not padding")
    width: int = bits(11, "Columns that are not padding")
    weight_block: int = bits(14, "The first block of weights")
    pass_words: int = count(9, "A pass ends after this many words, and with its window")
    one_token: bool = bits(1, "Only the first token of each bundle is read, as strides need")
    weights_by_plane: bool = bits(1, "Each plane has weights of its own, after those of the last")


SCAN_LOOPS = tuple(members(Scan))[:8]


class Neurons(Record):
    """Leaky integrate-and-fire neurons."""

    decay: int = bits(numbers.DECAY_BITS + 1, "The share of the membrane that outlasts a step")
    threshold: int = bits(numbers.MEMBRANE_BITS, "The least membrane that fires", signed=True)
    reset: int = bits(numbers.MEMBRANE_BITS, "Added to what is left after a spike", signed=True)
    subtractive: bool = bits(1, "A spike leaves the decayed membrane, rather than zero")
    memoryless: bool = bits(1, "No membrane outlasts a step, so no chunk waits for the one before")
    continued: bool = bits(1, "Go on from the membranes that the last tile before this one left")
    one_bit: bool = bits(1, "The neurons see one bit of each value, which makes a bit plane")
    bit: int = bits(4, "Which bit that is")


class MaxPool(Record):
    """Max pooling of a `Drain`'s scaled values or of its spikes, with a stride of 2.

    Along each axis, positions count from 0, or from -1 with a lead. A window ends at each odd
    position but the first, and at the last. The paths after the pool lead to pooled tokens: they
    advance by a row only after one that ends a window, and have no stride for columns.
    """

    enable: bool = bits(1, "There is a pool")
    of_spikes: bool = bits(1, "It comes after the neurons, rather than before the residual")
    overlap: bool = bits(1, "A window begins with the last position of the one before")
    lead_row: bool = bits(1, "The first row is at -1")
    lead_column: bool = bits(1, "The first column is at -1")


class Drain(Record):
    """What the spike generator does with the sums. Each tile comes in `planes` x `parts` passes.

    Passes are added up, or `maximum` takes the greatest. Bit planes come highest first, and the
    total is shifted up as each begins. The total is then scaled and pooled, `residual` is added,
    and the result goes to `stream`, and through the neurons to `spikes`.

    With `one_step`, a sum over time takes only the step before that one, or for a chunk's first
    step, the last. So one instruction advances a leaky integrator by a step.
    """

    groups: int = count(10, "Outermost loop over tiles; each turn has new scales")
    rows: int = count(10, "Second loop over tiles")
    columns: int = count(10, "Third loop over tiles; its last may be short of tokens")
    chunks: int = count(6, "Loop over time, through which the membranes last")
    paired: bool = bits(1, "A tile has two groups, whose 4-bit weights share each byte")
    planes: int = count(4, "Bit planes of a tile")
    byte_planes: bool = bits(1, "A plane weighs 256 times the next, rather than twice")
    parts: int = count(14, "Passes of a plane")
    tokens: int = count(2, "Tokens of a pass")
    last_tokens: int = count(2, "Tokens of the last column that exist")
    one_token: bool = bits(1, "Every column has `last_tokens`, as when strides leave one in each")
    last_steps: int = count(3, "Steps of the last chunk that exist")
    one_step: bool = bits(1, "Scaling gives zero at each chunk's steps but number `last_steps`")
    fold: Fold = bits(2, "Whether the steps are summed, or are the bits of a still image")
    maximum: bool = bits(1, "Take the greatest pass; padding is the least value")
    signed: bool = bits(1, "The first plane is a sign bit")
    resume: bool = bits(1, "Go on from the totals that the previous instruction suspended")
    new_plane: bool = bits(1, "Shift those totals up first")
    suspend: bool = bits(1, "Keep the totals, and write nothing")
    scale_group: int = bits(11, "The first group of scales")
    shared_scale: bool = bits(1, "All groups use the first one's scales")
    pool: MaxPool = part(MaxPool, "What is pooled, and how")
    residual: TilePath = part(TilePath, "Where the stream buffer has what is added")
    stream: TilePath = part(TilePath, "Where results go in the stream buffer")
    spikes: TilePath = part(TilePath, "Where spikes go in the spike buffer")
    neurons: Neurons = part(Neurons, "What makes the spikes")


class Scale(Record):
    """One channel's entry in the scale buffer."""

    multiplier: int = bits(numbers.MULTIPLIER_BITS, "Multiplies the total")
    shift: int = bits(2, f"Which of {numbers.SHIFTS} bits the product is shifted down by")
    bias: int = bits(numbers.BIAS_BITS, "Added after the shift", signed=True)


SCALE_BYTES = 8
RECORDS: dict[Opcode, type["Instruction"]] = {}


class Instruction(Record):
    """The lowest bits hold the opcode. An instruction starts once its engine is free."""

    opcode: ClassVar[Opcode]
    after: tuple[int, ...] = bits(
        20, "Instructions that each engine must finish first", length=len(Engine), at=OPCODE_BITS
    )

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if opcode := Opcode.__members__.get(cls.__name__.upper()):
            cls.opcode, RECORDS[opcode] = opcode, cls


class End(Instruction):
    """Stops its engine."""


class Move(Instruction):
    """Moves `planes` x `rows` runs of memory to or from consecutive words of a buffer."""

    memory_address: int = bits(32, "Offset of the first run, in bytes")
    row_stride: int = bits(32, "Bytes from one row to the next")
    plane_stride: int = bits(32, "Bytes from one plane to the next")
    run_words: int = count(20, "Words of the memory port in each run")
    rows: int = count(12, "Runs in a plane")
    planes: int = count(16, "Planes")
    buffer_address: int = bits(18, "The first word of the buffer")
    buffer_words: int = count(18, "Words of the buffer in all")
    buffer: Buffer = bits(2, "Which buffer")
    nibbles: bool = bits(1, "Memory holds 4-bit weights, which the load engine widens")


OFFSET_FIELDS = ("memory_address", "row_stride", "plane_stride")


class Compute(Instruction):
    scan: Scan = part(Scan, "What the scanner reads")


class Draining(Compute):
    drain: Drain = part(Drain, "What the spike generator does")


class Convolve(Draining):
    """Sends spikes through the stratifier and the dense and sparse cores."""

    dense_above: int = bits(8, "A bundle with more quarters of a spike goes to the dense core")


class Pool(Draining):
    """Sends values of the stream straight to the spike generator."""


class OnHead(Compute):
    slices: int = count(10, "Words across the head", at="scan.words")
    ecp_threshold: int = bits(8, "Active bundles that keep a row; 0 keeps all", at=size(Draining))
    bundle_tokens: int = bits(2, "Base-2 logarithm of the tokens in ECP's bundle")
    bundle_steps: int = bits(3, "Base-2 logarithm of the steps in ECP's bundle")


class Mark(OnHead):
    """Notes the rows of a head that ECP keeps. The scan's window is one row of bundles."""


class ByToken(OnHead):
    token_chunks: int = count(10, "Chunks of time in a token", at="scan.columns")


class Keys(ByToken):
    """Stores a head's keys in the attention core, less those that the marks drop."""


class Values(ByToken):
    """Stores the values of those keys."""


class Attend(ByToken, Draining):
    """Runs the queries that the marks keep against the stored keys and values."""


class Score(Draining):
    """Turns each token's logits, from the stream buffer, into Uncert's score."""

    chunks: int = count(6, "Chunks of time in a token", at="scan.chunks")
    class_groups: int = count(10, "Groups of channels in a token's logits", at="scan.words")
    logit_steps: int = count(3, "Steps with logits in the last chunk", at="drain.last_steps")
    classes: int = bits(11, "Logits in a step")


class Rank(Compute):
    """Notes the tokens with the best scores, which come from the stream buffer."""

    tokens: int = count(10, "Tokens to choose from", at="scan.rows")
    keep: int = bits(11, "Tokens to keep", at=size(Draining))


class Gather(Draining):
    """Passes on the noted tokens of the stream buffer."""

    tokens: int = count(10, "Tokens to choose from", at="scan.rows")
    chunks: int = count(6, "Chunks of time in a token", at="scan.chunks")
    rest: bool = bits(1, "Pass on the other tokens instead", at=size(Rank))


OPCODES: dict[Engine, tuple[Opcode, ...]] = {
    Engine.LOAD: (Opcode.MOVE,),
    Engine.COMPUTE: (Opcode.CONVOLVE, Opcode.POOL, *ATTENTION_OPCODES, *SELECTOR_OPCODES),
    Engine.STORE: (Opcode.MOVE,),
}
INSTRUCTION_BITS = {engine: max(size(RECORDS[op]) for op in OPCODES[engine]) for engine in Engine}
INSTRUCTION_BYTES = {engine: -(-length // 256) * 32 for engine, length in INSTRUCTION_BITS.items()}
"""Whole words of the widest memory port."""


def assemble(engine: Engine, instructions: Sequence[Instruction]) -> bytes:
    words = (encode(instruction) | instruction.opcode for instruction in instructions)
    return b"".join(word.to_bytes(INSTRUCTION_BYTES[engine], "little") for word in words)


def disassemble(engine: Engine, image: bytes, entry: int) -> list[Instruction]:
    """The instructions from offset `entry` up to, and without, the END."""
    length, instructions = INSTRUCTION_BYTES[engine], []
    for offset in range(entry, len(image), length):
        word = int.from_bytes(image[offset : offset + length], "little")
        if (opcode := Opcode(word % (1 << OPCODE_BITS))) == Opcode.END:
            break
        if opcode not in OPCODES[engine]:
            raise ValueError(f"this engine has no {opcode.name}")
        instructions.append(decode(RECORDS[opcode], word))
    return instructions
