"""The benchmarks. Each returns its figures; every RTL run is checked against the golden model."""

import resource
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import mean
from typing import Any

import mappings
import numpy as np
import torch
import workloads
from workloads import MAXFORMER, SEED, SPIKINGFORMER, Samples, Workload

import bishop
from bishop_fpga.boards import BOARDS
from bishop_fpga.flow import build_bitstream, synthesize, yosys
from bishop_fpga.flow.area import area_by_unit
from bishop_fpga.flow.families import ECP5
from bishop_fpga.flow.netlist import Netlist
from bishop_hw import PRESETS, numbers
from bishop_hw.registers import Counter
from bishop_sim.backends import Rtl
from bishop_sim.soc import run_in_soc
from bishop_sw import embedded
from bishop_sw.compiler import compile_graph
from bishop_sw.graph import golden, nodes
from bishop_sw.models.activity import watch_spikes

Figures = dict[str, Any]

IMAGES = 4
SMALL_MODEL = Path(__file__).resolve().parents[1] / "examples" / "spikformer_16.model"
# One lane, two neurons, no attention, and buffers of a few words.
LEAST_FOR_ICE40 = PRESETS["small"].with_settings(
    {"tokens": 1, "steps": 2, "channels": 16, "dense_lanes": 1, "sparse_lanes": 0}
    | {"pass_features": 32, "neuron_channels": 1, "attention_keys": 0, "max_tokens": 0}
    | {"max_keys": 16, "max_head_width": 16, "sum_bits": 20, "memory_kib": 128}
    | {"weight_kib": 1, "spike_kib": 1, "stream_kib": 1, "scale_channels": 64, "partial_words": 16}
)


@dataclass(frozen=True)
class Setting:
    out: Path
    reference: Path | None = None
    """A folder whose workloads/ take the place of the seeded ones of their names."""
    pdk: Path | None = None

    def workload(self, name: str, inputs: int) -> Workload:
        if self.reference is None:
            return workloads.seeded(name, inputs)
        if not (self.reference / f"workloads/{name}.json").exists():
            raise bishop.InputError(f"{self.reference} has no {name}. Leave out --reference.")
        return workloads.stored(self.reference, name, inputs)


def compiled(workload: Workload, target: str, **options: Any) -> bishop.Program:
    options["board" if target in BOARDS else "config"] = target
    return bishop.compile(workload.model, calibrate=workload.calibration, **options)


def on_rtl(program: bishop.Program, samples: Samples) -> Figures:
    """Cycles from start to logits in memory, with cold buffers, and the first run's profile."""
    start = _child_seconds()
    runs = Rtl(layers=True).checked(program, samples)
    seconds, totals = _child_seconds() - start, [run.total for run in runs]
    cycles = mean(total.cycles for total in totals) / program.batch
    figures = {
        "source": "RTL simulation",
        "config": program.config.to_dict(),
        "cycles": round(cycles),
        "cycles_by_image": [-(-total.cycles // program.batch) for total in totals],
        "estimated_cycles": round(program.estimated_cycles / program.batch),
        "core_cycles": round(mean(total.busy["either_core"] for total in totals) / program.batch),
        "bytes": round(mean(t.bytes_read + t.bytes_written for t in totals) / program.batch),
        "program_bytes": len(program.executable.image),
        "simulator_seconds": round(seconds / len(samples), 1),  # with its build, unless cached
        "layers": [asdict(layer) for layer in runs[0].layers or ()],
    }
    if program.board:
        clock = BOARDS[program.board].clock_mhz
        figures |= {"clock_mhz": clock, "images_per_second": round(clock * 1e6 / cycles, 2)}
    return figures


def _child_seconds() -> float:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime


def firing_ratios(model: bishop.Model, program: bishop.Program, samples: Samples) -> Figures:
    """The integer model's firing rates over the float model's: of all neurons, and by layer."""
    if (
        model.spec and model.spec.time_steps != program.graph.steps
    ):  # levels, which run as trains of spikes
        return {}
    floats: dict[str, float] = {}
    network = model.network
    with torch.no_grad(), watch_spikes(network, lambda at, x: floats.update({at: x.sum().item()})):
        network(model.preprocessing.normalise(samples))
    spikes = golden.evaluate(program.graph, samples, keep=True).tensors
    pairs = [(int(spikes[name].sum()), count) for name, count in floats.items() if name in spikes]
    ratios = [ours / theirs for ours, theirs in pairs if theirs]
    ours, theirs = map(sum, zip(*pairs, strict=True))
    named = {"": ours / theirs, "_least": min(ratios), "_most": max(ratios)}
    return {f"firing_ratio{name}": round(ratio, 3) for name, ratio in named.items()}


def speed(name: str, target: str, inputs: int, **options: Any) -> Callable[[Setting], Figures]:
    def case(setting: Setting) -> Figures:
        workload = setting.workload(name, inputs)
        program, samples = compiled(workload, target, **options), workload.inputs
        convolutions = [layer for layer in program.layers[1:] if layer.density is not None]
        adds = [layer.dense_adds for layer in convolutions]
        return {
            "workload": name,
            "target": target,
            **options,
            "density": round(
                np.average([layer.density for layer in convolutions], weights=adds), 3
            ),
            **firing_ratios(workload.model, program, samples),
            **on_rtl(program, samples),
        }

    return case


def all_spikes(name: str, target: str) -> Callable[[Setting], Figures]:
    """The usual network with thresholds so low that every neuron fires, on a white image."""

    def case(setting: Setting) -> Figures:
        usual = compiled(setting.workload(name, 1), target)
        lowest = -(1 << numbers.MEMBRANE_BITS - 1)
        firing = tuple(
            replace(node, threshold=lowest) if isinstance(node, nodes.Neuron) else node
            for node in usual.graph.nodes
        )
        program = compile_graph(replace(usual.graph, nodes=firing), usual.config)
        program = replace(program, board=usual.board, preprocessing=usual.preprocessing)
        return on_rtl(program, np.full((1, 3, 32, 32), 255, np.uint8))

    return case


def tools(name: str, target: str) -> Callable[[Setting], Figures]:
    """CPU seconds on one thread."""

    def case(setting: Setting) -> Figures:
        model, _, samples = workload = setting.workload(name, 10)
        start = time.process_time()
        program = compiled(workload, target)
        compile_seconds = time.process_time() - start
        peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

        def seconds_each(function: Callable[[Samples], object]) -> float:
            function(samples[:1])
            start = time.process_time()
            for index in range(len(samples)):
                function(samples[index : index + 1])
            return round((time.process_time() - start) / len(samples), 4)

        with torch.inference_mode():
            in_floats = seconds_each(lambda x: model.network(model.preprocessing.normalise(x)))
        return {
            "compile_seconds": round(compile_seconds, 1),
            "peak_megabytes": peak_kib // 1024,
            "float_seconds": in_floats,
            "golden_seconds": seconds_each(lambda x: golden.evaluate(program.graph, x)),
        }

    return case


def _test_images() -> Samples:
    return np.load(embedded.TEST_IMAGES)["x"][:2].reshape(-1, 1, 28, 28)


def trained(board: str) -> Callable[[Setting], Figures]:
    """The demo's model, or a smaller one where that does not fit, on two test images."""

    def case(setting: Setting) -> Figures:
        model = embedded.MODEL if BOARDS[board].config.memory_kib > 128 else SMALL_MODEL
        program = bishop.compile(model, board=board, calibrate=embedded.CALIBRATION_IMAGES)
        images = _test_images()
        return {"model": model.name, **on_rtl(program, images), **estimates(model, program, images)}

    return case


def estimates(model: Any, program: bishop.Program, samples: Samples) -> Figures:
    """Cycles by `bishop estimate`, from each source of activity."""
    target = {"board": program.board} if program.board else {"config": program.config}
    options = {**target, "weight_bits": program.graph.precision.weight_bits, "batch": program.batch}
    ways = {
        "program": (program, {}),
        "data": (model, {"data": samples, **options}),
        "density": (model, options),
    }
    return {
        f"estimate_from_{way}": bishop.estimate(what, **how).cycles
        for way, (what, how) in ways.items()
    }


def asic(config: str) -> Callable[[Setting], Figures]:
    def case(setting: Setting) -> Figures:
        if (pdk := setting.pdk) is None:
            raise bishop.InputError("This case needs IHP SG13G2. Name its folder with --pdk.")
        files = {"liberty": pdk / "sg13g2_stdcell_typ_1p20V_25C.lib", "sram": pdk / "sram"}
        return bishop.asic(setting.out / f"asic-{config}", config=config, **files).to_dict()

    return case


def ice40(setting: Setting) -> Figures:
    return synthesize(LEAST_FOR_ICE40, "ice40", setting.out / "ice40").to_dict()


def xilinx(preset: str) -> Callable[[Setting], Figures]:
    return lambda setting: synthesize(PRESETS[preset], "xilinx", setting.out / preset).to_dict()


def stock_synthesis(setting: Setting) -> Figures:
    """The demo's accelerator by our flow, and its Verilog by Yosys's own script for the ECP5."""
    ours = synthesize(PRESETS["demo"], "ecp5", setting.out / "demo").area.luts
    folder, top = setting.out / "stock", "bishop_accelerator"
    bishop.generate(folder, config="demo")
    script = [f"read_verilog {top}.v", f"delete -output {top}/w:probe", f"synth_ecp5 -top {top}"]
    yosys.run_script([*script, "delete t:$scopeinfo", "write_json stock.json"], folder)
    netlist = Netlist(folder / "stock.json", top)
    areas = area_by_unit(netlist, ECP5, dict.fromkeys(netlist.cells.values(), top))
    return {"luts": ours, "stock_luts": areas[top].luts}


def in_soc(setting: Setting) -> Figures:
    """The demo's model on `small`, in the LiteX SoC and on the core alone."""
    program = bishop.compile(embedded.MODEL, config="small", calibrate=embedded.CALIBRATION_IMAGES)
    images = _test_images()
    runs = run_in_soc(program, images)
    logits = np.concatenate([program.unpack(run.outcome.output) for run in runs])
    if not np.array_equal(logits, golden.evaluate(program.graph, images).logits):
        raise bishop.CheckError("The SoC's logits differ from the golden model's.")
    return {
        "cycles": round(mean(run.outcome.counters[Counter.CYCLES] for run in runs)),
        "cycles_alone": on_rtl(program, images)["cycles"],
        "packing_cycles": max(run.packing_cycles for run in runs),
    }


def routed(board: str) -> Callable[[Setting], Figures]:
    return lambda setting: build_bitstream(BOARDS[board], setting.out / board, seed=SEED).to_dict()


CASES: dict[str, Callable[[Setting], Figures]] = {
    "fast": speed(SPIKINGFORMER, "fast", IMAGES),
    "fast-4-bit": speed(SPIKINGFORMER, "fast", IMAGES, weight_bits=4),
    "fast-batch-4": speed(SPIKINGFORMER, "fast", IMAGES, batch=4),
    "fast-all-spikes": all_spikes(SPIKINGFORMER, "fast"),
    "fast-imagenet": speed("maxformer_10_384", "fast", 1),
    "fast-dvs": speed("maxformer_dvs", "fast", 1),
    "fast-maxformer": speed(MAXFORMER, "fast", 1, weight_bits=4),
    "fast-spikingformer-2-384": speed("spikingformer_2_384", "fast", 1, weight_bits=4),
    "fast-spikformer": speed("spikformer_4_384", "fast", 1, weight_bits=4),
    "fast-tools": tools(SPIKINGFORMER, "fast"),
    "fast-synthesis": xilinx("fast"),
    "large": speed(SPIKINGFORMER, "large", IMAGES),
    "large-all-dense": speed(SPIKINGFORMER, "large", IMAGES, threshold=0),
    "large-4-bit": speed(SPIKINGFORMER, "large", IMAGES, weight_bits=4),
    "large-batch-4": speed(SPIKINGFORMER, "large", IMAGES, batch=4),
    "large-all-spikes": all_spikes(SPIKINGFORMER, "large"),
    "large-tools": tools(SPIKINGFORMER, "large"),
    "large-synthesis": xilinx("large"),
    "large-imagenet": speed("maxformer_10_384", "large", 1),
    "large-dvs": speed("maxformer_dvs", "large", 1),
    **{f"large-{name.split('_')[0]}": speed(name, "large", 1) for name in workloads.LATER_FAMILIES},
    "85f": speed(MAXFORMER, "ulx3s-85f", 1),
    "85f-4-bit": speed(MAXFORMER, "ulx3s-85f", 1, weight_bits=4),
    "85f-batch-4": speed(MAXFORMER, "ulx3s-85f", 4, batch=4),
    "85f-all-spikes": all_spikes(MAXFORMER, "ulx3s-85f"),
    "85f-tools": tools(MAXFORMER, "ulx3s-85f"),
    "85f-routed": routed("ulx3s-85f"),
    "25f": speed(MAXFORMER, "ulx3s-25f", 1),
    "25f-4-bit": speed(MAXFORMER, "ulx3s-25f", 1, weight_bits=4),
    "25f-routed": routed("ulx3s-25f"),
    "45f": speed(MAXFORMER, "ulx3s-45f", 1),
    "demo-routed": routed("ulx3s-demo"),
    "45f-routed": routed("ulx3s-45f"),
    **{
        f"{name}-routed": routed(name)
        for name, board in BOARDS.items()
        if board.device.routable and not name.startswith("ulx3s")
    },
    **{f"{board}-trained": trained(board) for board in BOARDS},
    "soc": in_soc,
    "stock-synthesis": stock_synthesis,
    "ice40": ice40,
    "asic-small": asic("small"),
    "asic-large": asic("large"),
    "mappings": mappings.compare,
}
