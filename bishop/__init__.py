"""From a trained spiking transformer to verified Verilog and an FPGA bitstream.

Names are imported on first use, so that work on the hardware alone does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bishop_hw.errors import BishopError, CheckError, InputError, ToolError

if TYPE_CHECKING:
    from bishop.api.activity import activity
    from bishop.api.checks import verify
    from bishop.api.chips import asic
    from bishop.api.energy import energy
    from bishop.api.estimates import estimate
    from bishop.api.exports import export
    from bishop.api.hardware import generate, synthesize
    from bishop.api.inference import evaluate, run
    from bishop.api.models import load_model, train
    from bishop.api.probes import probe
    from bishop.api.programs import compile, layer_table
    from bishop.api.pruning import prune
    from bishop.api.reports import report
    from bishop.api.robustness import robustify
    from bishop.api.sweeps import sweep
    from bishop_sim.program import Program
    from bishop_sw.checkpoints import load
    from bishop_sw.data import Preprocessing
    from bishop_sw.models import (
        LIF,
        HeadGate,
        HeadSum,
        MeanSteps,
        MergeSteps,
        Model,
        RepeatSteps,
        SelfAttention,
        save_model,
    )
    from bishop_sw.workload import workload

__all__ = [
    "LIF",
    "BishopError",
    "CheckError",
    "HeadGate",
    "HeadSum",
    "InputError",
    "MeanSteps",
    "MergeSteps",
    "Model",
    "Preprocessing",
    "Program",
    "RepeatSteps",
    "SelfAttention",
    "ToolError",
    "activity",
    "asic",
    "compile",
    "energy",
    "estimate",
    "evaluate",
    "export",
    "generate",
    "layer_table",
    "load",
    "load_model",
    "probe",
    "prune",
    "report",
    "robustify",
    "run",
    "save_model",
    "sweep",
    "synthesize",
    "train",
    "verify",
    "workload",
]

_HOMES = {
    "bishop.api.activity": "activity",
    "bishop.api.checks": "verify",
    "bishop.api.chips": "asic",
    "bishop.api.energy": "energy",
    "bishop.api.estimates": "estimate",
    "bishop.api.exports": "export",
    "bishop.api.hardware": "generate synthesize",
    "bishop.api.inference": "evaluate run",
    "bishop.api.models": "load_model train",
    "bishop.api.probes": "probe",
    "bishop.api.programs": "compile layer_table",
    "bishop.api.pruning": "prune",
    "bishop.api.reports": "report",
    "bishop.api.robustness": "robustify",
    "bishop.api.sweeps": "sweep",
    "bishop_sw.checkpoints": "load",
    "bishop_sim.program": "Program",
    "bishop_sw.data": "Preprocessing",
    "bishop_sw.models": (
        "LIF HeadGate HeadSum MeanSteps MergeSteps Model RepeatSteps SelfAttention save_model"
    ),
    "bishop_sw.workload": "workload",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'bishop' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
