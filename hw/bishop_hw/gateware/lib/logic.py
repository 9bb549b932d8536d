"""Small pieces of pipelined logic."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from amaranth import C, Cat, Module, Mux, Signal, Value

from bishop_hw.latencies import tree_depth


def named_signal(shape: Any, name: str, **options: Any) -> Any:
    """A signal whose source line is that of the unit which asked `lib` for it."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        if frame.f_code.co_name == "elaborate":
            break
        frame, depth = frame.f_back, depth + 1
    return Signal(shape, name=name, src_loc_at=depth, **options)


@contextmanager
def state_machine(m: Module) -> Iterator[Any]:
    """`m.FSM()`, with a wire `in_STATE` for each state, from which the Verilog names them."""
    fsm: Any
    with m.FSM() as fsm:
        yield fsm
        for state in fsm.encoding:
            fsm.ongoing(state).name = f"in_{state.upper().replace(' ', '_')}"


def registered(m: Module, value: Any, name: str, *, enable: Any = 1) -> Any:
    """`value` one cycle later, with its shape, and without a reset."""
    result = named_signal(value.shape(), name, reset_less=True)
    with m.If(enable):
        m.d.sync += result.eq(value)
    return result


def carried(m: Module, value: Any, enables: Sequence[Any], name: str) -> Any:
    """Data through a register for each of `enables`."""
    for stage, enable in enumerate(enables):
        value = registered(m, value, f"{name}_{stage}", enable=enable)
    return value


def delayed(m: Module, value: Any, cycles: int, name: str) -> Any:
    """Data `cycles` later."""
    return carried(m, value, [1] * cycles, name)


def strobes(m: Module, strobe: Any, cycles: int, name: str, *, init: int = 0) -> list[Any]:
    """A control signal now, and in each of the next `cycles`; a reset makes those `init`.

    As the enables of a pipeline's stages, they let each hold still unless an item passes.
    """
    stages = [strobe]
    for stage in range(cycles):
        stages.append(named_signal(1, f"{name}_{stage}", init=init))
        m.d.sync += stages[-1].eq(stages[-2])
    return stages


def delayed_strobe(m: Module, strobe: Any, cycles: int, name: str) -> Any:
    """A control signal `cycles` later; a reset clears it."""
    return strobes(m, strobe, cycles, name)[-1]


def stretched(m: Module, strobe: Any, cycles: int, name: str) -> Any:
    """High for `cycles` after each `strobe`. An FPGA's shift register has but one enable."""
    left = named_signal(cycles, name, reset_less=True)
    m.d.sync += left.eq(Mux(strobe, (1 << cycles) - 1, left >> 1))
    return left[0]


def wire(m: Module, value: Any, name: str) -> Any:
    """Name an expression, so that it is built once however often it is used."""
    result = named_signal(value.shape(), name)
    m.d.comb += result.eq(value)
    return result


def masked(keep: Any, value: Any) -> Any:
    """`value` or zero, with the shape of `value`."""
    return Mux(keep, value, C(0, value.shape()))


def pipelined_sum(m: Module, terms: Sequence[Any], name: str, enables: Sequence[Any] = ()) -> Any:
    """The sum of a power of two of terms, `tree_depth` cycles later. `enables` are by level."""
    for level in range(tree_depth(len(terms))):
        pairs = enumerate(zip(terms[0::2], terms[1::2], strict=True))
        enable = enables[level] if enables else 1
        terms = [registered(m, a + b, f"{name}_{level}_{i}", enable=enable) for i, (a, b) in pairs]
    return terms[0]


def count_ones(m: Module, value: Any, name: str) -> Any:
    """How many bits are set. Built from gates, which map to fewer LUTs than carry chains do."""
    column, digits = list(value), []
    for weight in range(len(value).bit_length()):
        carries = []
        while len(column) > 1:
            a, b, c = (*column, C(0))[:3]
            adder = wire(m, Cat(a ^ b ^ c, a & b | c & (a | b)), f"{name}_{weight}")
            column = [*column[3:], adder[0]]
            carries.append(adder[1])
        digits += column
        column = carries
    return Cat(digits)


def fits(value: Any, width: int) -> Value:
    """Whether a signed value is within a signed `width`."""
    top = value[width - 1 :]
    return top.all() | ~top.any()


def saturated(value: Any, width: int, *, overflow: Any = None, negative: Any = None) -> Any:
    """A signed signal clamped to `width` bits; the verdict may be given where it is known."""
    overflow = ~fits(value, width) if overflow is None else overflow
    negative = value[-1] if negative is None else negative
    extreme = Cat((~negative).replicate(width - 1), negative)
    return Mux(overflow, extreme, value[:width]).as_signed()


def select(index: Any, choices: Sequence[Any]) -> Any:
    """`choices[index]` as a tree of multiplexers, for a power of two of choices."""
    for bit in index[: tree_depth(len(choices))]:
        choices = [Mux(bit, b, a) for a, b in zip(choices[0::2], choices[1::2], strict=True)]
    return choices[0]


def narrowed(value: Any, width: int) -> Any:
    """The low bits of a signed value that is known to fit."""
    return value[:width].as_signed() if len(value) > width else value
