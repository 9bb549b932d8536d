"""The SDRAM controller against the chip model, and the model against faults."""

import functools
import random
import subprocess
import zlib
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import pytest
from amaranth import Module
from amaranth.lib import wiring

from bishop_fpga.boards import BOARDS, Sdram
from bishop_fpga.sdram.chip import SDRAM_256_MBIT
from bishop_fpga.sdram.controller import SdramController
from bishop_fpga.sdram.planner import STREAK
from bishop_fpga.sdram.scheduler import ALL_BANKS, Command, mode_of
from bishop_hw.verilog import to_verilog, without_initial_values
from bishop_sim import verilator
from bishop_sim.board.design import SdramPins, read_sources, simulator_arguments

BOARD = replace(BOARDS["ulx3s-85f"], clock_mhz=60, sdram=Sdram(chip=SDRAM_256_MBIT, clock_mhz=100))
READ, WRITE = 0, 1
ROW_WORDS = 256
ALL_WORDS = BOARD.sdram.chip.size_bytes // 4


class Bench(wiring.Component):
    """The controller with flat ports: `bus.read.valid` is `read_valid`."""

    def __init__(self, sdram):
        self.pins = SdramPins(sdram.chip)
        self.controller = SdramController(sdram.chip, sdram.clock_mhz, self.pins.ports)
        bus = self.controller.bus
        self.flat = {"_".join(path): rest for path, *rest in bus.signature.flatten(bus)}
        super().__init__(self.pins.members | {name: kind for name, (kind, _) in self.flat.items()})

    def elaborate(self, platform):
        m = Module()
        m.submodules.controller = self.controller
        self.pins.expose(m, self)
        for name, (kind, inner) in self.flat.items():
            outer = getattr(self, name)
            m.d.comb += inner.eq(outer) if kind.flow == wiring.In else outer.eq(inner)
        return m


@functools.cache
def simulator(sdram):
    sources = read_sources("settings.h", "sdram.h", "clocks.h")
    sources["bench.v"] = without_initial_values(to_verilog(Bench(sdram), "bench"))
    sources["bench.cpp"] = Path(__file__).with_name("sdram_bench.cpp").read_text()
    return verilator.build(sources, "bench")


def play(lines, board=BOARD, **changes):
    """`changes` reach the bench and the chip model, and not the controller."""
    flags = ["read_stalls", "write_gaps", "reads_first", "writes_first", "commands", "end_us"]
    text = "".join(" ".join(map(str, line)) + "\n" for line in lines)
    settings = dict.fromkeys([*flags, "reset_after", "most_lead"], 0) | {"start_us": 300}
    settings |= {"seed": 1 + zlib.adler32(text.encode()) % 1000} | changes
    command = [simulator(board.sdram), *simulator_arguments(board)]
    command += [f"{name}={value}" for name, value in settings.items()]
    result = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return [int(number) for number in result.stdout.split()]


def stream(kind, start, bursts, words=32):
    return [(kind, start + index * words, words) for index in range(bursts)]


def interleave(*streams):
    return [burst for turn in zip_longest(*streams) for burst in turn if burst]


def scattered(count, span, longest=32, kinds=(READ, WRITE)):
    noise = random.Random(span + longest)
    sizes = [noise.randint(1, longest) for _ in range(count)]
    return [(noise.choice(kinds), noise.randrange(span - size + 1), size) for size in sizes]


# What docs/reference/board-system.md reports; `pytest -s` prints the figures.
TRAFFIC = {
    "sequential reads": (stream(READ, 5, 2000), 0.975),
    "sequential writes": (stream(WRITE, 5, 2000), 0.975),
    "sequential 4-word reads": (stream(READ, 5, 16000, words=4), 0.975),
    "a read and a write stream": (
        interleave(stream(READ, 5, 2000), stream(WRITE, 1_000_003, 2000)),
        0.96,
    ),
    "two read streams in turn, always in one bank": (
        interleave(stream(READ, 0, 2000), stream(READ, 1 << 20, 2000)),
        0.87,
    ),
    "1 to 32 words anywhere, both ways": (scattered(8000, ALL_WORDS), 0.88),
}


@pytest.mark.parametrize("name", TRAFFIC)
def test_share_of_cycles_that_move_data(name):
    bursts, floor = TRAFFIC[name]
    moving, cycles = play(bursts)
    print(f"{name}: {moving / cycles:.1%}")
    assert floor <= moving / cycles < 1


@pytest.mark.parametrize("span", [40, 9 * ROW_WORDS, ALL_WORDS])
@pytest.mark.parametrize("longest", [2, 32])
@pytest.mark.parametrize(("stalls", "gaps"), [(0, 0), (0.9, 0.1), (0.1, 0.9)])
def test_random_bursts_read_what_was_written(span, longest, stalls, gaps):
    moving, _ = play(scattered(800, span, longest), read_stalls=stalls, write_gaps=gaps)
    assert moving > 800


@pytest.mark.parametrize("core_mhz", [12, 49.9, 100, 150])
def test_any_core_clock_works_from_power_up(core_mhz):
    bursts = scattered(2000, 9 * ROW_WORDS)
    assert play(bursts, replace(BOARD, clock_mhz=core_mhz), start_us=0)


@pytest.mark.parametrize("sdram_mhz", [50, 133])
def test_timings_follow_the_sdram_clock(sdram_mhz):
    board = replace(BOARD, sdram=replace(BOARD.sdram, clock_mhz=sdram_mhz))
    assert play(scattered(2000, 9 * ROW_WORDS, longest=3) + scattered(2000, ALL_WORDS), board)


@pytest.mark.parametrize("order", ["reads_first", "writes_first"])
def test_neither_direction_waits_for_the_others_data(order):
    assert play(stream(READ, 0, 100) + stream(WRITE, 9000, 100), **{order: 1})


@pytest.mark.parametrize("words", [4, 32])
def test_the_directions_take_turns(words):
    bursts = stream(READ, 0, 400, words) + stream(WRITE, 1 << 20, 400, words)
    assert play(bursts, most_lead=2 * STREAK)


@pytest.mark.parametrize("cycles", [3, 30, 77, 400, 2001])
def test_a_reset_of_the_bus_drops_its_bursts_and_spares_the_chip(cycles):
    assert play(scattered(300, 9 * ROW_WORDS), reset_after=cycles)


@pytest.mark.parametrize("name", ["colorlight-5a-75b", "tang-nano-20k"])
def test_a_chip_of_32_bits(name):
    board = BOARDS[name]
    words = board.sdram.chip.size_bytes // 4
    assert (board.sdram.chip.data_bits, words) == (32, board.memory_bytes // 4)
    ends = [(WRITE, words - 32, 32), (READ, words - 32, 32)]
    bursts = scattered(1500, 9 * ROW_WORDS, longest=3) + scattered(1500, words) + ends
    assert play(bursts, board, read_stalls=0.3, write_gaps=0.3, start_us=0)
    moving, cycles = play(stream(READ, 5, 500), board, start_us=400)
    assert 0.48 < moving / cycles <= 0.5


def test_the_last_words_of_the_chip():
    assert play([(WRITE, ALL_WORDS - 32, 32), (READ, ALL_WORDS - 32, 32)])


def test_refresh_keeps_up_for_a_whole_retention_period():
    assert play(scattered(3000, ALL_WORDS), replace(BOARD, clock_mhz=12), end_us=66_000)


@pytest.mark.parametrize(
    ("slower_chip", "rule"),
    [
        ({"t_ck": 10.1}, "tCK"),
        ({"t_rcd": 31}, "tRCD"),
        ({"t_rp": 41}, "tRP"),
        ({"t_ras": 61}, "tRAS"),
        ({"t_rc": 101}, "tRC"),
        ({"t_rrd": 41}, "tRRD"),
        ({"t_wr": 21}, "tWR"),
        ({"t_rfc": 81}, "tRFC"),
        ({"t_mrd": 9000}, "tMRD"),
        ({"t_ras_max": 300}, "tRAS maximum"),
        ({"t_ref": 63e6, "end_us": 2000}, "tREF: refresh is late"),
        ({"t_power_up": 250e3}, "the power-up pause"),
        ({"power_up_refreshes": 20}, "too few refreshes at power-up"),
    ],
)
def test_the_model_fails_a_controller_that_is_too_fast_for_it(slower_chip, rule):
    with pytest.raises(RuntimeError, match=f"SDRAM violation at .* ns: {rule}\n"):
        play(scattered(1000, ALL_WORDS, longest=2), **slower_chip)


def command(kind, wait=9, bank=0, address=0, data=-1):
    return wait, kind.value, bank, address, data


POWER_UP = [command(Command.PRECHARGE, 20_000, address=ALL_BANKS), *8 * [command(Command.REFRESH)]]
READY = [*POWER_UP, command(Command.SET_MODE, address=mode_of(SDRAM_256_MBIT))]
OPEN = [*READY, command(Command.ACTIVATE)]
WRITTEN = [*OPEN, command(Command.WRITE, data=11), command(Command.NOP, 0, data=22)]


def test_the_model_answers_after_its_cas_latency():
    shown = play([*WRITTEN, command(Command.READ), *4 * [command(Command.NOP, 0)]], commands=1)
    # Each figure is what the pins show at the edge after that command.
    assert shown[-3:-1] == [11, 22]
    assert not {11, 22} & {shown[-4], shown[-1]}


@pytest.mark.parametrize(
    ("commands", "rule"),
    [
        ([command(Command.REFRESH, 20_000)], "with a bank open"),
        ([*POWER_UP, command(Command.ACTIVATE)], "before the mode is set"),
        ([*POWER_UP, command(Command.SET_MODE, address=0x71)], "reserved"),
        ([*READY, command(Command.READ)], "bank that is closed"),
        ([*READY, command(Command.NOP, 1600)], "refresh is late"),
        ([*OPEN, command(Command.ACTIVATE)], "bank that is open"),
        ([*OPEN, command(Command.REFRESH)], "with a bank open"),
        ([*OPEN, command(Command.WRITE)], "floating"),
        ([*OPEN, command(Command.READ), command(Command.WRITE, 4, data=1)], "both sides drive"),
    ],
)
def test_the_model_fails_an_illegal_command(commands, rule):
    with pytest.raises(RuntimeError, match=rule):
        play(commands, commands=1)
