"""The benchmarks. Each returns its figures; every RTL run is checked against the golden model."""

import io
import json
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
from numpy.typing import NDArray
from PIL import Image

import bishop
from bishop_fpga.boards import BOARDS
from bishop_fpga.flow import build_bitstream, synthesize
from bishop_hw import PRESETS, numbers
from bishop_sim.backends import Rtl
from bishop_sw import embedded
from bishop_sw.checkpoints import import_checkpoint
from bishop_sw.compiler import compile_graph
from bishop_sw.graph import golden, nodes

Figures = dict[str, Any]
Samples = NDArray[np.uint8]

SEED = 1
TEST_IMAGES, CALIBRATION_IMAGES = 10, 64
SPIKINGFORMER, MAXFORMER = "spikingformer_4_256", "maxformer_4_384"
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
    reference: Path
    """Holds workloads/ and data/cifar10/."""
    out: Path

    def given(self, name: str) -> Path:
        if not (path := self.reference / name).exists():
            raise bishop.InputError(f"{self.reference} has no {name}. Give another --reference.")
        return path

    def facts(self, name: str) -> dict[str, Any]:
        return json.loads(self.given(f"workloads/{name}.json").read_text())

    def model(self, name: str) -> bishop.Model:
        facts = self.facts(name)
        settings = {key: facts["effective"][key] for key in ("heads", "time_steps")}
        path = self.given(f"workloads/{name}.safetensors")
        return import_checkpoint(path, facts["variant"], **settings).model

    def images(self, split: str, count: int) -> Samples:
        """The first images of the JPEG copy of CIFAR-10, channels first."""
        with np.load(self.given("data/cifar10/cifar10_jpeg.npz")) as archive:
            files = np.split(archive[f"jpeg_{split}"], archive[f"offsets_{split}"][1 : count + 1])
        images = [np.asarray(Image.open(io.BytesIO(file.tobytes()))) for file in files[:-1]]
        return np.stack(images).transpose(0, 3, 1, 2).copy()

    def program(self, name: str, target: str, **options: Any) -> bishop.Program:
        options["board" if target in BOARDS else "config"] = target
        calibration = self.images("train", CALIBRATION_IMAGES)
        return bishop.compile(self.model(name), calibrate=calibration, **options)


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


def speed(name: str, target: str, images: int, **options: Any) -> Callable[[Setting], Figures]:
    def case(setting: Setting) -> Figures:
        program, samples = setting.program(name, target, **options), setting.images("test", images)
        figures = {"workload": name, "target": target, **options, **on_rtl(program, samples)}
        return figures | (
            {} if "threshold" in options else estimates(setting.model(name), program, samples)
        )

    return case


def all_spikes(name: str, target: str) -> Callable[[Setting], Figures]:
    """The usual network with thresholds so low that every neuron fires, on a white image."""

    def case(setting: Setting) -> Figures:
        usual, lowest = setting.program(name, target), -(1 << numbers.MEMBRANE_BITS - 1)
        firing = tuple(
            replace(node, threshold=lowest) if isinstance(node, nodes.Neuron) else node
            for node in usual.graph.nodes
        )
        program = compile_graph(replace(usual.graph, nodes=firing), usual.config)
        program = replace(program, board=usual.board, preprocessing=usual.preprocessing)
        return on_rtl(program, np.full((1, 3, 32, 32), 255, np.uint8))

    return case


def tools(name: str, target: str) -> Callable[[Setting], Figures]:
    """CPU seconds on one thread, and how far the quantizer moves the firing rates."""

    def case(setting: Setting) -> Figures:
        model, samples = setting.model(name), setting.images("test", TEST_IMAGES)
        start = time.process_time()
        program = setting.program(name, target)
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
        spikes = golden.evaluate(program.graph, samples, keep=True).tensors
        rates = setting.facts(name)["firing_rates"]
        return {
            "compile_seconds": round(compile_seconds, 1),
            "peak_megabytes": peak_kib // 1024,
            "float_seconds": in_floats,
            "golden_seconds": seconds_each(lambda x: golden.evaluate(program.graph, x)),
            "firing_rate_ratios": {
                layer: round(float(spikes[layer].mean()) / rate, 3)
                for layer, rate in rates.items()
                if layer in spikes
            },
        }

    return case


def generated(arch: str, target: str, **sizes: Any) -> Callable[[Setting], Figures]:
    """One input of a `bishop workload` network at 20% firing."""

    def case(setting: Setting) -> Figures:
        made = bishop.workload(arch, firing_rate=0.2, seed=SEED, **sizes)
        program = bishop.compile(made.model, config=target, calibrate=made.inputs)
        return {"arch": arch, **sizes, **on_rtl(program, made.inputs[:1])}

    return case


def trained(board: str) -> Callable[[Setting], Figures]:
    """The demo's model, or a smaller one where that does not fit, on two test images."""

    def case(setting: Setting) -> Figures:
        model = embedded.MODEL if BOARDS[board].config.memory_kib > 128 else SMALL_MODEL
        program = bishop.compile(model, board=board, calibrate=embedded.CALIBRATION_IMAGES)
        images = np.load(embedded.TEST_IMAGES)["x"][:2].reshape(-1, 1, 28, 28)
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
        pdk = setting.given("pdk/ihp-sg13g2")
        files = {"liberty": pdk / "sg13g2_stdcell_typ_1p20V_25C.lib", "sram": pdk / "sram"}
        return bishop.asic(setting.out / f"asic-{config}", config=config, **files).to_dict()

    return case


def ice40(setting: Setting) -> Figures:
    return synthesize(LEAST_FOR_ICE40, "ice40", setting.out / "ice40").to_dict()


def xilinx(setting: Setting) -> Figures:
    return synthesize(PRESETS["large"], "xilinx", setting.out / "large").to_dict()


def routed(board: str) -> Callable[[Setting], Figures]:
    return lambda setting: build_bitstream(BOARDS[board], setting.out / board, seed=SEED).to_dict()


CASES: dict[str, Callable[[Setting], Figures]] = {
    "large": speed(SPIKINGFORMER, "large", TEST_IMAGES),
    "large-all-dense": speed(SPIKINGFORMER, "large", TEST_IMAGES, threshold=0),
    "large-4-bit": speed(SPIKINGFORMER, "large", 1, weight_bits=4),
    "large-batch-4": speed(SPIKINGFORMER, "large", 4, batch=4),
    "large-all-spikes": all_spikes(SPIKINGFORMER, "large"),
    "large-tools": tools(SPIKINGFORMER, "large"),
    "large-synthesis": xilinx,
    "large-imagenet": generated("maxformer_imagenet", "large", width=384, image_size=224),
    "large-dvs": generated("maxformer_dvs", "large", image_size=128, time_steps=16),
    "85f": speed(MAXFORMER, "ulx3s-85f", TEST_IMAGES),
    "85f-4-bit": speed(MAXFORMER, "ulx3s-85f", 1, weight_bits=4),
    "85f-batch-4": speed(MAXFORMER, "ulx3s-85f", 4, batch=4),
    "85f-all-spikes": all_spikes(MAXFORMER, "ulx3s-85f"),
    "85f-tools": tools(MAXFORMER, "ulx3s-85f"),
    "85f-routed": routed("ulx3s-85f"),
    "25f": speed(MAXFORMER, "ulx3s-25f", TEST_IMAGES),
    "25f-routed": routed("ulx3s-25f"),
    "45f": speed(MAXFORMER, "ulx3s-45f", 1),
    "45f-routed": routed("ulx3s-45f"),
    **{f"{board}-routed": routed(board) for board in ("icepi-zero", "ecpix-5", "tang-primer-20k")},
    **{f"{board}-trained": trained(board) for board in BOARDS},
    "ice40": ice40,
    "asic-small": asic("small"),
    "asic-large": asic("large"),
    "mappings": mappings.compare,
}
