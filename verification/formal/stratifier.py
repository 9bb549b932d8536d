"""The stratifier sends each active feature to exactly one core."""

from amaranth import Cat, Signal
from amaranth.lib import data

from bishop_hw.config import Config
from bishop_hw.gateware.cores.stratifier import Stratifier
from verification.formal.bench import Bench
from verification.formal.monitors import Backlog, check_fork, check_stream, check_wait, taken


def stratifier(bench: Bench, config: Config) -> None:
    """The threshold may change in any cycle; a word goes by the one that it entered with."""
    unit = bench.add(Stratifier(config))
    word, dense, sparse = unit.i.p, unit.dense.p, unit.sparse.p
    cores = {"dense": unit.dense, "sparse": unit.sparse}
    offered = unit.dense.valid | unit.sparse.valid
    delivered = check_fork(bench, offered, cores)
    for name, port in cores.items():
        check_stream(bench, name, port)

    quarters = unit.threshold + word.block[:2]
    heavy = Cat(4 * sum(bundle) > quarters for bundle in word.bundles)
    entry = Signal(data.StructLayout({"word": word.shape(), "heavy": len(heavy), "in_range": 1}))
    bench.m.d.comb += entry.eq(Cat(word, heavy, unit.threshold <= 4 * config.rows))
    words = Backlog(bench, "words inside", entry, push=taken(unit.i), pop=delivered, most=2)
    due = words.oldest
    bench.check("no word is made up", words.any, when=offered)
    check_wait(bench, "no word is lost", words.any & ~offered, 1)
    tagged = Cat((p.block == due.word.block) & (p.last == due.word.last) for p in (dense, sparse))
    bench.check("both get each word's block and last, in order", tagged.all(), when=offered)

    for feature, bundle in enumerate(due.word.bundles):
        in_dense = (dense.bundles[feature] == bundle) & (sparse.bundles[feature] == 0)
        in_sparse = (sparse.bundles[feature] == bundle) & (dense.bundles[feature] == 0)
        bench.check(f"feature {feature} goes to one core", in_dense | in_sparse, when=offered)
        bench.check(
            f"feature {feature} goes by the threshold",
            due.heavy[feature] & in_dense | ~due.heavy[feature] & in_sparse,
            when=offered & due.in_range,
        )
    shared = dense.bundles.as_value().any() & sparse.bundles.as_value().any()
    bench.cover("both cores get spikes of one word", delivered & shared & due.in_range)
    bench.cover("a threshold is out of range", delivered & ~due.in_range)
    bench.cover("the input is stalled", ~unit.i.ready)
