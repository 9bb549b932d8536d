"""A dense core of one's own: swap it in, check it, and weigh its cycles against its area.

    python examples/own_core.py [FOLDER]

The question here is what the built-in core pays, and gains, by skipping empty bundles lane by lane.
The synthesis reports go to FOLDER, by default out/own_core, where `bishop report` can draw them.
"""

import sys
from pathlib import Path
from typing import Any

from amaranth import Cat, Module, Signal, signed
from amaranth.lib import wiring

import bishop
from bishop_hw import PRESETS, Config, numbers
from bishop_hw.gateware.cores import with_cores
from bishop_hw.gateware.cores.dense import TILES_AHEAD, DenseCore
from bishop_hw.gateware.cores.lanes import read_weights
from bishop_hw.gateware.lib.logic import count_ones, delayed, delayed_strobe, masked, select, wire
from bishop_hw.gateware.lib.ram import RAM_LATENCY
from bishop_hw.gateware.lib.streams import fired
from bishop_hw.gateware.lib.tile import MaskedRow, TileDrain
from bishop_sw import embedded


class LockstepCore(DenseCore):
    """The built-in array with no queues in front: all lanes step through a word together.

    A word with any spike takes `channels / dense_lanes` cycles, and an empty word takes one.
    """

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, word = self._config, self.i.p
        lanes, total = config.dense_lanes, signed(config.core_bits)
        rows = [
            MaskedRow(
                lanes=lanes,
                outputs=config.channels,
                operand=signed(numbers.WEIGHT_BITS),
                total=total,
                in_dsp=index < config.dsp_rows,
            )
            for index in range(config.rows)
        ]
        m.submodules.drain = drain = TileDrain(
            config,
            tokens=config.tokens,
            shape=total,
            latency=RAM_LATENCY + rows[0].latency,
            tiles=TILES_AHEAD,
        )
        wiring.connect(m, drain.o, wiring.flipped(self.o))

        turn = Signal(range(config.channels // lanes))
        final = wire(m, turn.all() | ~word.bundles.as_value().any(), "final")
        waiting = wire(m, final & word.last & ~drain.ready, "waiting")
        taking = wire(m, self.i.valid & ~waiting, "taking")
        m.d.comb += [self.i.ready.eq(final & ~waiting), drain.close.eq(fired(self.i) & word.last)]
        m.d.sync += self.blocked.eq(self.i.valid & waiting)
        with m.If(taking):
            m.d.sync += turn.eq(masked(~final, turn + 1))

        # Lane `l` takes feature `turn * lanes + l`, whose weights are in its own bank.
        weights = read_weights(m, config, self.weights, [Cat(turn, word.block)] * lanes)
        taken = Cat(select(turn, list(word.bundles)[lane::lanes]) for lane in range(lanes))
        bundles = delayed(m, masked(taking, taken), RAM_LATENCY, "bundles")
        m.d.sync += self.spikes.eq(count_ones(m, bundles, "spikes"))

        close = delayed_strobe(m, drain.close, RAM_LATENCY, "close")
        for index, row in enumerate(rows):
            m.submodules[f"row_{index}"] = row
            m.d.comb += [row.close.eq(close), drain.rows[index].eq(row.sums)]
            for lane, operands in enumerate(weights):
                spike = bundles[lane * config.rows + index]
                m.d.comb += [
                    row.operands[lane].eq(operands),
                    row.mask[lane].eq(spike.replicate(config.channels)),
                ]
        return m


def measure(config: Config, model: Any, calibration: Any, images: Any, out: Path) -> dict[str, int]:
    program = bishop.compile(model, config=config, calibrate=calibration)
    verdict = bishop.verify(program, images, limit=1)
    area = bishop.synthesize(out, config=config, top="dense").area
    checks = {"mismatches": verdict.mismatches, "values compared": verdict.compared}
    return checks | {"cycles": verdict.cycles[0], "LUTs": area.luts, "flip-flops": area.ffs}


def main(folder: str = "out/own_core") -> None:
    demo = PRESETS["demo"]
    task = (embedded.MODEL, embedded.CALIBRATION_IMAGES, embedded.TEST_IMAGES)
    for name, config in ("built-in", demo), ("lockstep", with_cores(demo, LockstepCore)):
        figures = measure(config, *task, Path(folder, name))
        print(f"{name}:", ", ".join(f"{value:,} {what}" for what, value in figures.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])
