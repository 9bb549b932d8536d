"""The stratifier."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa
from bishop_hw.config import Config
from bishop_hw.encoding import shape
from bishop_hw.gateware.lib.logic import count_ones, registered
from bishop_hw.gateware.lib.streams import bundle_word, fork


class Stratifier(wiring.Component):
    """Sends each bundle of `i` to one core by its number of spikes.

    A bundle with more spikes than `threshold` stays in the word on `dense`; any other stays in the
    word on `sparse`; the other word has zeros in its place, which the cores skip. `threshold` is in
    quarters of a spike: the fraction is spread over the weight blocks, to balance the cores more
    finely than whole spikes can. It runs from 0 (all dense) to 4 x `rows` (all sparse). Where the
    config omits a core, the other gets everything.

    The latency is `latencies.STRATIFIER`; `channels` bundles a cycle.
    """

    threshold: Signal
    i: stream.Interface
    dense: stream.Interface
    sparse: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config = config
        words = stream.Signature(bundle_word(config))
        super().__init__(
            {
                "threshold": In(shape(isa.Convolve, "dense_above")),
                "i": In(words),
                "dense": Out(words),
                "sparse": Out(words),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        if not (config.dense_lanes and config.sparse_lanes):
            only = self.dense if config.dense_lanes else self.sparse
            wiring.connect(m, wiring.flipped(self.i), wiring.flipped(only))
            return m

        counted, sorted_out = Signal(), Signal()
        advance = self.i.ready
        m.d.comb += advance.eq(fork(m, sorted_out, [self.dense, self.sparse]) | ~sorted_out)
        with m.If(advance):
            m.d.sync += [counted.eq(self.i.valid), sorted_out.eq(counted)]

        fraction = isa.THRESHOLD_FRACTION_BITS
        limit = (self.threshold + self.i.p.block[:fraction])[fraction:]
        limit = registered(m, limit[: config.rows.bit_length()], "limit", enable=advance)
        word = registered(m, self.i.p, "word", enable=advance)
        heavy = []
        for feature, bundle in enumerate(self.i.p.bundles):
            spikes = count_ones(m, bundle, f"count_{feature}")
            heavy.append(registered(m, spikes, f"spikes_{feature}", enable=advance) > limit)
        is_dense = registered(m, Cat(heavy), "is_dense", enable=advance)
        word = registered(m, word, "result", enable=advance)

        for output, chosen in (self.dense, is_dense), (self.sparse, ~is_dense):
            kept = (Mux(keep, bundle, 0) for keep, bundle in zip(chosen, word.bundles, strict=True))
            m.d.comb += output.p.eq(Cat(*kept, word.block, word.last))
        return m
