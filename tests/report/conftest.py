"""A folder with one result of each kind, in which every name that a user chooses is awkward."""

import json
import shutil
from base64 import b64decode
from dataclasses import replace
from html.parser import HTMLParser
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

import bishop
from bishop.sweeping.results import Front, Point, Sweep
from bishop_fpga.asic.energy import Energy
from bishop_fpga.asic.flow import AsicReport, UnitArea
from bishop_fpga.flow.report import Area, BitstreamReport, Clock, Step
from bishop_sim.junit import BENCH

NAME = "<script>\"$\\q$'&ü"
"""Breaks HTML, SVG and matplotlib's mathtext, and is short enough for any label."""

OPENSTA_PATH = """Startpoint: a
   0.00    0.00 ^ first/CLK (flop)
   1.25    1.25 v second/Y (nand)
           1.25   data arrival time
   0.00    4.00 ^ capture/CLK (flop)
           2.50   slack (MET)"""


class Page(HTMLParser):
    """`text` and `charts` are by the id of a section. A chart is the texts of its SVG."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.charts, self._section = [], {}, {}, None
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, attributes := dict(attributes)))
        if tag == "section":
            self._section = attributes["id"]
        if tag == "img":
            svg = ElementTree.fromstring(b64decode(attributes["src"].partition(",")[2]))
            assert not svg.findall(".//{*}script")
            texts = [each.text for each in svg.findall(".//{*}text")]
            self.charts.setdefault(self._section, []).append(texts)

    def handle_data(self, data):
        words = [self.text.get(self._section, ""), *data.split()]
        self.text[self._section] = " ".join(words).strip()


def bitstream(fmax_mhz=55.0):
    units = {NAME: Area(900, 40, 1.5, 0), "scanner": Area(334, 20, 0, 2)}
    return BitstreamReport(
        top="bishop",
        family="ecp5",
        config={NAME: 1},
        area=sum(units.values(), Area()),
        units=units,
        cells={},
        tools={"yosys": NAME},
        board=NAME,
        seed=1,
        seeds=(),
        clocks=(Clock("core", 50, fmax_mhz, 8, 10, (Step(NAME, 0.5), Step("sum", 18))),),
        utilization={"TRELLIS_COMB": {"used": 1234, "available": 24288}},
        bitstream=None,
    ).to_dict()


def chip():
    return AsicReport(
        top="bishop_dense",
        library=NAME,
        config={},
        area_um2=2.5e6,
        logic_um2=1.5e6,
        sram_um2=1e6,
        units={"dense": UnitArea(2.5e6, 1.5e6, 1e6, 1)},
        cells={},
        max_fanout=8,
        fmax_mhz=666.0,
        clock_mhz=250.0,
        critical_path=OPENSTA_PATH,
        power_mw=3.0,
        power_parts_mw={},
        power_assumes="",
        netlist="a.v",
        sdc="a.sdc",
        tools={},
    ).to_dict()


def energy():
    return Energy(
        energy_uj=8,
        delay_ms=1,
        energy_delay_uj_ms=8,
        power_mw=8,
        units={"dram": {"energy_uj": 2}, NAME: {"energy_uj": 6}},
        parts={"clock_gates": 1, "sram": 5, "dram": 2},
        cycles=1000,
        dram_bytes=12500,
        dram_pj_per_byte=160,
        clock_mhz=1,
        library=NAME,
        sampled_cycles=64,
        agreement=1,
    ).to_dict()


def sweep():
    sources = {"cycles": "RTL simulation", "luts": "estimate"}
    common = {"model": NAME, "target": NAME, "axes": {}, "config": {}}
    points = [
        Point(index=n, label=f"design {n}", status="ok", sources=sources, **figures, **common)
        for n, figures in enumerate(
            {"cycles": cycles, "luts": luts} for cycles, luts in ((10, 900), (20, 500), (30, 700))
        )
    ]
    return Sweep(
        name=NAME,
        depth="rtl",
        objectives={"cycles": "min", "luts": "min"},
        models=[NAME],
        targets=[NAME],
        axes=[],
        complete=True,
        fronts=[Front(NAME, [0, 1])],
        points=[*points, Point(index=3, label="design 3", status="failed", error=NAME, **common)],
        cached=0,
    ).to_dict()


def junit(failure=None):
    case = ElementTree.Element("testcase", classname=BENCH)
    if failure:
        ElementTree.SubElement(case, "failure", message=failure)
    return ElementTree.tostring(case, encoding="unicode")


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(contents if isinstance(contents, str) else json.dumps(contents), "utf-8")


@pytest.fixture(scope="session")
def make():
    return SimpleNamespace(
        name=NAME, page=Page, bitstream=bitstream, sweep=sweep, junit=junit, write=write
    )


@pytest.fixture(scope="session")
def full(tmp_path_factory):
    """Its program prunes tokens, and was measured on the RTL. Tests leave it as it is."""
    folder = tmp_path_factory.mktemp("report") / NAME
    write(folder / "board/report.json", bitstream())
    write(folder / "chip/report.json", chip())
    write(folder / "chip/any name", energy())
    write(folder / "sweep/sweep.json", sweep())
    write(folder / "verify.junit.xml", junit())

    sizes = {"width": 16, "heads": 2, "depth": 3, "image_size": 16, "classes": 2}
    workload = bishop.workload("maxformer_cifar", samples=3, **sizes)
    named = replace(workload.model.preprocessing, class_names=(NAME, "plain"))
    model = replace(workload.model, preprocessing=named)
    data = (workload.inputs.transpose(0, 2, 3, 1), np.array([0, 1, 0]))
    program = bishop.compile(model, config="small", calibrate=data, keep=0.5)
    bishop.save_model(model, folder / "net.model")
    program.save(folder / "net.program")
    report = bishop.report(folder, data=data)
    return SimpleNamespace(
        folder=folder,
        model=model,
        program=program,
        data=data,
        report=report,
        page=Page(report.html),
    )


@pytest.fixture
def measured(full, tmp_path):
    """A copy of the program and its measurement."""
    for file in full.folder.glob("net.program*"):
        shutil.copy(file, tmp_path)
    return tmp_path / "net.program.measured.json"
