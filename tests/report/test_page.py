"""What the page shows, against what the tools themselves say."""

import json
from statistics import fmean

import numpy as np
import pytest

import bishop
from bishop_sw.graph import golden, nodes

SOURCES = {
    "area": "synthesized",
    "timing": "routed",
    "energy": "estimated",
    "cycles": "measured in RTL",
    "timeline": "measured in RTL",
    "roofline": "measured in RTL",
    "activity": "golden model",
    "accuracy": "float model golden model",
    "tokens": "golden model",
    "sweep": "measured in RTL estimated",
}


@pytest.fixture(scope="module")
def stored(full):
    return json.loads(full.report.measured[0].read_text())


def test_the_verdict_comes_first_and_each_section_has_charts(full):
    assert list(full.page.text) == [None, "verdict", *SOURCES, "sources"]
    assert full.page.text["verdict"].startswith("4 of 4 checks passed")
    assert (full.report.failures, full.report.skipped, full.report.mismatches) == ([], {}, 0)
    assert list(full.page.charts) == list(SOURCES)


def test_every_chart_and_headline_names_its_source(full):
    tags = [attributes.get("class", tag) for tag, attributes in full.page.tags]
    starts = [index for index, tag in enumerate(tags) if tag in ("heading", "tile")]
    for start in (start for start in starts if tags[start + 1] == "h3"):
        assert tags[tags.index("badges", start, start + 7) + 1].startswith("badge ")
    assert len(starts) > 20
    for section, source in SOURCES.items():
        assert source in full.page.text[section]


def test_energy_is_shown_by_unit(full, make):
    assert f"The most goes to {make.name}: 75%" in full.page.text["energy"]
    assert "clock gates" in full.page.charts["energy"][1]


def test_the_page_needs_no_other_file_and_runs_nothing(full):
    for tag, attributes in full.page.tags:
        assert tag not in ("script", "iframe", "object", "embed")
        assert not any(name.startswith("on") for name in attributes)
        for address in filter(None, map(attributes.get, ("src", "href"))):
            assert address.startswith(("data:", "#"))


def test_names_stay_text(full, make):
    for section in None, "area", "timing", "accuracy", "sweep", "sources":
        assert make.name in full.page.text[section]
    for section in "area", "timing", "energy", "accuracy", "sweep":
        assert make.name in full.page.charts[section][0]


def test_the_cycles_are_those_of_a_run(full, stored):
    results = list(bishop.run(full.program, full.data, backend="rtl"))
    cycles, simulation = fmean(each.cycles for each in results), stored["simulation"]
    assert f"takes {cycles:,.0f} cycles" in full.page.text["cycles"]
    assert sum(layer["cycles"] for layer in simulation["layers"]) == pytest.approx(cycles)
    dense, sparse = (sum(vars(r.total)[f"{n}_adds"] for r in results) for n in ("dense", "sparse"))
    assert f"dense core makes {dense / (dense + sparse):.0%}" in full.page.text["activity"]

    first = results[0].total
    for lane in "dense", "sparse", "attention", "generator", "scanner":
        drawn = fmean(simulation["timeline"]["lanes"][lane])
        assert drawn == pytest.approx(first.busy[lane] / first.cycles, abs=0.01)


def test_the_accuracies_are_those_of_eval(full):
    real, integer = (bishop.evaluate(x, full.data).accuracy for x in (full.model, full.program))
    assert f"right on {integer:.1%} of 3 samples" in full.page.text["accuracy"]
    assert f"net.model in floats on {real:.1%}" in full.page.text["accuracy"]
    of_three = ["0.0 to 56.1", "6.1 to 79.2", "20.8 to 93.9", "43.9 to 100.0"]
    for section in "verdict", "accuracy":
        assert f"95% interval {of_three[round(3 * integer)]}" in full.page.text[section]
        assert f"{real:.1%} ({of_three[round(3 * real)]})" in full.page.text[section]


def test_the_drawn_tokens_are_those_that_the_program_keeps(full, stored):
    graph, images = full.program.graph, full.data[0]
    tensors = golden.evaluate(graph, images.transpose(0, 3, 1, 2), keep=True).tensors
    gather = next(node for node in graph.nodes if isinstance(node, nodes.Gather) and not node.rest)
    (selection,) = stored["tokens"]["selections"]
    before, after = tensors[gather.sources[0]], tensors[gather.name]
    for sample, kept in enumerate(selection["kept"]):
        chosen = before[sample].reshape(*before.shape[1:3], -1)[..., kept]
        np.testing.assert_array_equal(chosen, after[sample, :, :, 0])
    assert "keeps 8 of 16 tokens" in full.page.text["tokens"]


def test_builds_and_sweeps_show_their_figures(full):
    text = full.page.text
    assert "takes 1,234 LUTs" in text["area"] and "2.5 mm²" in text["area"]
    assert "5% of 24,288" in full.page.charts["area"][2]
    assert "reaches 55.0 MHz and needs 50" in text["timing"]
    assert "second/Y (nand) 1.25" in text["timing"] and "capture" not in text["timing"]
    assert "4 points, 1 failed, and 2 on the Pareto front" in text["sweep"]
    assert "1. design 0 10 900 2. design 1 20 500 Failed points" in text["sweep"]


def test_a_clock_that_rests_on_assumed_delays_says_so(make, tmp_path):
    build = make.bitstream()
    build["clocks"][0]["bounded"] = ["multipliers"]
    (tmp_path / "report.json").write_text(json.dumps(build))
    page = bishop.report(tmp_path).html.read_text(encoding="utf-8")
    assert page.count("no delays for some pins of multipliers") == 2
    assert "; with assumed delays" in page
