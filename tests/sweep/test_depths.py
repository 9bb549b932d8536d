"""Each depth's figures, and the work that they take. Synthesis, routing and gates are mocks."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import bishop
from bishop.intervals import wilson
from bishop.reporting.text import scored
from bishop.sweeping import area, speed, steps
from bishop_fpga import tools
from bishop_fpga.flow import Area
from bishop_sim.verify import flip_weight
from bishop_sw import embedded
from verification import tiny_library

DEMO = '[[targets]]\nconfig = "demo"\n'
RECIPE = 'arch = "maxformer_cifar", width = 16, heads = 2, depth = 3, image_size = 8, samples = 3'


def test_estimates_are_those_of_the_compiled_program(sweep, performed, workload):
    result = sweep(
        f'samples = 4\n[[models]]\nlabel = "own"\nworkload = {{ {RECIPE} }}\n'
        f'[[models]]\nlabel = "pruned"\nworkload = {{ {RECIPE} }}\n'
        "settings = { ecp = 2, weight_bits = 4 }\n"
        f'{DEMO}[axes]\ncase = [{{ threshold = 0 }}, {{ threshold = "auto", memory_kib = 1 }}]'
    )
    assert (performed.count("make_workload"), performed.count("quantize")) == (1, 2)
    options = {"threshold": 0, "ecp": 2, "weight_bits": 4}
    program = bishop.compile(workload.model, calibrate=workload.inputs, config="demo", **options)
    expected, point = bishop.estimate(program), result.points[2]
    assert (point.options, point.cycles, point.luts) == (options, expected.cycles, expected.luts)
    assert (point.sources["cycles"], sum(point.layers.values())) == ("estimate", point.cycles)
    assert [p.refused for p in result.points] == [False, True] * 2
    assert "the memory has 1,024" in result.points[1].error
    for front in result.fronts:
        assert {result.points[index].model for index in front.points} == {front.model}
    result.check()


def test_rtl_figures_are_the_counters_of_a_run(sweep, performed, model, workload):
    result = sweep(f'depth = "rtl"\nsamples = 2\n{model}{DEMO}[axes]\nbatch = [1, 2]')
    program = bishop.compile(workload.model, calibrate=workload.inputs, config="demo", batch=2)
    run = next(bishop.run(program, workload.inputs[:2], backend="rtl", profile=True))
    total, (single, point) = run.total, result.points
    assert point.layers == {layer.name: round(layer.cycles / 2) for layer in run.profile}
    assert point.cycles == round(total.cycles / 2) != single.cycles
    assert point.core_cycles == round(total.busy["either_core"] / 2)
    assert (point.dense_adds, point.sparse_adds) == (total.dense_adds / 2, total.sparse_adds / 2)
    assert point.bytes_moved == (total.bytes_read + total.bytes_written) / 2
    assert (point.sources["cycles"], point.sources["luts"]) == ("RTL simulation", "estimate")
    assert performed == ["quantize", "simulate", "simulate"]


def test_wrong_logits_fail_the_point(sweep, performed, model, monkeypatch):
    monkeypatch.setattr(speed, "for_board", lambda program, board: flip_weight(program))
    result = sweep(f'depth = "rtl"\n{model}{DEMO}')
    assert (result.points[0].cycles, result.points[0].refused) == (None, False)
    with pytest.raises(bishop.CheckError, match="first differs in layer"):
        result.check()


def test_only_what_has_changed_is_done_again(sweep, performed, model, workload, cache, tmp_path):
    def work(axis):
        performed.clear()
        result = sweep(f"{model}{DEMO}[axes]\nthreshold = {axis}")
        assert {point.status for point in result.points} == {"ok"}
        return result.cached, performed

    assert work([0]) == (0, ["quantize", "estimate"])
    assert work([0]) == (1, [])
    assert work([0, 2]) == (1, ["estimate"])
    for file in cache.glob("sweeps/*/*"):
        file.write_bytes(file.read_bytes()[:-1])
    assert work([0]) == (0, ["quantize", "estimate"])
    replace(workload, inputs=255 - workload.inputs).save_inputs(tmp_path / "tiny.npz")
    assert work([0]) == (0, ["quantize", "estimate"])
    bishop.save_model(replace(workload.model, weight_bits=4), tmp_path / "tiny.model")
    assert work([0]) == (0, ["quantize", "estimate"])


def test_a_failed_network_fails_only_its_own_points(sweep, performed, model):
    resnet = 'arch = "msresnet_cifar", width = 8, image_size = 8, samples = 2'
    result = sweep(f"[[models]]\nworkload = {{ {resnet} }}\n{model}{DEMO}[axes]\necp = [2]")
    assert [point.status for point in result.points] == ["failed", "ok"]
    assert "the model has none" in result.points[0].error


@pytest.fixture
def synthesized(monkeypatch):
    def synthesize(config, family, out):
        if config.dense_lanes == 4:
            raise ZeroDivisionError
        return SimpleNamespace(units={family: Area(luts=config.dense_lanes), "b": Area(luts=10)})

    monkeypatch.setattr(area.flow, "synthesize", synthesize)


def test_one_synthesis_serves_all_points_of_a_config(sweep, performed, synthesized, model):
    axes = "[axes]\nthreshold = [0, 2]\nmemory_latency = [3, 9]"
    result = sweep(f'depth = "synthesis"\nfamily = "xilinx"\n{model}{DEMO}{axes}')
    assert sorted(performed) == ["quantize", *["simulate"] * 4, "synthesize"]
    for point in result.points:
        assert (point.luts, point.units["xilinx"]["luts"]) == (12, 2)
        assert (point.sources["luts"], point.sources["cycles"]) == ("synthesis", "RTL simulation")


def test_a_fault_is_recorded_and_tried_again(sweep, performed, synthesized):
    for _ in range(2):
        result = sweep(f'depth = "synthesis"\n{DEMO}[axes]\ndense_lanes = [4, 2]')
    assert (len(performed), [point.luts for point in result.points]) == (3, [None, 12])
    with pytest.raises(bishop.CheckError, match=r"1 of 2 points.*ZeroDivisionError"):
        result.check()


def test_other_code_or_tools_give_another_key(tmp_path, monkeypatch):
    def key(verilog, version):
        (tmp_path / "made_up/memory.sv").write_text(verilog)
        monkeypatch.setattr(steps.tools, "find", lambda name: SimpleNamespace(version=version))
        tools.source_key.cache_clear()
        steps.Makers.versions.cache_clear()
        return steps.Step(bytes, steps.Makers(("made_up",), programs=("yosys",))).key

    (tmp_path / "made_up").mkdir()
    (tmp_path / "made_up/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert key("a", "1") == key("a", "1")
    assert len({key("a", "1"), key("b", "1"), key("a", "2")}) == 3


def test_routing_takes_a_board_by_name_or_with_its_files(sweep, performed, tmp_path, monkeypatch):
    def route(board, out):
        fast = type(board.platform()).__name__ == "Mine"
        return SimpleNamespace(units={"a": Area(luts=5)}, fmax_mhz=40 + 20 * fast, timing_met=fast)

    monkeypatch.setattr(area.flow, "build_bitstream", route)
    (tmp_path / "mine.py").write_text(
        "from amaranth_boards.ulx3s import ULX3S_85F_Platform as Base\nclass Mine(Base): pass"
    )
    (tmp_path / "mine.toml").write_text(
        'platform = "mine.py:Mine"\nclock_mhz = 50\nconfig.preset = "demo"'
    )
    result = sweep(
        'depth = "routed"\nobjectives = ["fmax_mhz"]\n'
        '[[targets]]\nboard = "ulx3s-demo"\n[[targets]]\nboard = "mine.toml"'
    )
    assert [(p.fmax_mhz, p.timing_met, p.pareto) for p in result.points] == [
        (40, False, False),
        (60, True, True),
    ]
    assert result.points[1].sources["fmax_mhz"] == "routing"


def test_an_energy_table_adds_energy(sweep, performed, model, tmp_path, monkeypatch):
    built = []

    def meter(config, technology, clock_mhz):
        built.append((len(technology.macros), clock_mhz))
        return SimpleNamespace(
            measure=lambda program, samples, dram: SimpleNamespace(
                energy_uj=dram / len(samples), energy_delay_uj_ms=program.batch
            )
        )

    monkeypatch.setattr(speed, "Meter", meter)
    tiny_library.write(tmp_path)
    result = sweep(
        f'objectives = ["energy_uj"]\n{model}{DEMO}[axes]\nbatch = [1, 2]\n[energy]\n'
        'liberty = "tiny.lib"\nsram = "sram"\nclock_mhz = 123\ndram_pj_per_byte = 8'
    )
    speed._meter.cache_clear()
    assert built == [(2, 123)]
    figures = [(p.energy_uj, p.energy_delay_uj_ms, p.pareto) for p in result.points]
    assert figures == [(8, 1, False), (4, 2, True)]


def test_accuracy_is_an_objective_with_its_interval_and_float_baseline(sweep, performed, tmp_path):
    model = f"[[models]]\nfile = '{embedded.MODEL}'\ndata = '{embedded.TEST_IMAGES}'\n"
    axes = "[axes]\nweight_bits = [8, 4]\nspike_kib = [12, 16]"
    result = sweep(
        f'objectives = ["accuracy", "cycles"]\naccuracy_samples = 20\n{model}{DEMO}{axes}'
    )
    assert (performed.count("float_accuracy"), performed.count("integer_accuracy")) == (1, 2)
    program = bishop.compile(
        embedded.MODEL, calibrate=embedded.TEST_IMAGES, config="demo", weight_bits=4
    )
    integer, real = (
        bishop.evaluate(x, embedded.TEST_IMAGES, limit=20) for x in (program, embedded.MODEL)
    )
    point = result.points[2]
    assert (point.accuracy, point.float_accuracy) == (integer.accuracy, real.accuracy)
    assert point.interval == list(wilson(round(20 * point.accuracy), 20))
    assert result.objectives["accuracy"] == "max" and point.sources["accuracy"] == "golden model"
    best = result.points[result.fronts[0].points[0]]
    assert best.accuracy == max(each.accuracy for each in result.points)
    assert f"{point.accuracy},{point.interval[0]}," in (tmp_path / "out/sweep.csv").read_text()
    page = bishop.report(tmp_path / "out").html.read_text()
    assert scored(round(20 * best.accuracy), 20) in page and "float accuracy" in page


def test_a_workload_has_no_accuracy(sweep):
    with pytest.raises(
        bishop.InputError, match="accuracy, which needs models that each have a file"
    ):
        sweep(f'objectives = "accuracy"\n[[models]]\nworkload = {{ {RECIPE} }}\n{DEMO}')
