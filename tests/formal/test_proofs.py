import pytest
from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from bishop_hw.gateware.cores import stratifier
from bishop_hw.gateware.lib import streams
from bishop_hw.gateware.memory import store
from bishop_hw.ip import axi
from verification.formal.__main__ import main
from verification.formal.proofs import PROOFS, Proof

TIME_LIMIT = 300


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BISHOP_CACHE", str(tmp_path))


@pytest.mark.parametrize("name", [name for name, proof in PROOFS.items() if proof.quick])
def test_proof(name):
    verdict = PROOFS[name].run(TIME_LIMIT)
    assert verdict.passed, verdict


def test_one_credit_too_many_overflows_the_queue(monkeypatch):
    def generous(m, limit, **events):
        return streams.credit(m, limit + 1, **events)

    monkeypatch.setattr(store, "credit", generous)
    verdict = PROOFS["store-engine"].run(TIME_LIMIT)
    assert verdict.refuted == ["queue never overflows"]
    assert "room_left" in verdict.trace.read_text()


def test_a_fork_that_forgets_who_has_the_word_doubles_it(monkeypatch):
    def forgetful(m, valid, outputs):
        m.d.comb += [output.valid.eq(valid) for output in outputs]
        return valid & outputs[0].ready & outputs[1].ready

    monkeypatch.setattr(stratifier, "fork", forgetful)
    assert "dense is offered each item once" in PROOFS["stratifier"].run(TIME_LIMIT).refuted


def test_the_command_names_what_a_planted_fault_breaks(monkeypatch, capsys):
    monkeypatch.setattr(axi, "BOUNDARY_BITS", 13)
    assert main(["axi-ar"]) == 1
    _, row, claim, trace = capsys.readouterr().out.splitlines()
    assert row.startswith("axi-ar") and row.endswith("FAILED")
    assert claim.strip() == "refuted: no burst crosses 4 KB"
    assert trace.endswith("axi-ar.vcd")


def test_a_proof_that_assumes_too_much_does_not_pass():
    def stalled(bench):
        PROOFS["holder"].build(bench)
        bench.assume("nothing is taken", ~bench.unit.o.ready)

    verdict = Proof("stalled", stalled).run(TIME_LIMIT)
    assert verdict.proved == verdict.checks
    assert verdict.unreachable == ["o is taken after a stall"]
    assert not verdict.passed


def test_a_register_without_a_reset_starts_with_any_value():
    class Keeper(wiring.Component):
        def __init__(self):
            super().__init__({"with_reset": Out(1), "without": Out(1)})

        def elaborate(self, platform):
            m = Module()
            for port in self.with_reset, self.without:
                kept = Signal(2, reset_less=port is self.without)
                m.d.sync += kept.eq(kept.rotate_left(1))
                m.d.comb += port.eq(kept[0])
            return m

    def build(bench):
        unit = bench.add(Keeper())
        bench.check("reset clears it", ~unit.with_reset)
        bench.cover("it wakes up set", unit.without)

    assert Proof("keeper", build).run(TIME_LIMIT).passed


def test_a_proof_that_runs_out_of_time_does_not_pass():
    verdict = PROOFS["sdram-100mhz"].run(time_limit=0.5)
    assert verdict.undecided and not verdict.passed


def test_an_unknown_proof_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["queues"])
    assert "No proof is called 'queues'. Use: queue, " in capsys.readouterr().err
