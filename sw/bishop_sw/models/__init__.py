"""Spiking networks in PyTorch: the layers to write one with, and the published families."""

from bishop_sw.models.attention import HeadGate, HeadSum, SelfAttention
from bishop_sw.models.families import ARCHITECTURES, build, count_parameters, make_spec
from bishop_sw.models.model import Model, load_model, save_model
from bishop_sw.models.neuron import LIF
from bishop_sw.models.spec import Spec
from bishop_sw.models.steps import MeanSteps, MergeSteps, RepeatSteps

__all__ = [
    "ARCHITECTURES",
    "LIF",
    "HeadGate",
    "HeadSum",
    "MeanSteps",
    "MergeSteps",
    "Model",
    "RepeatSteps",
    "SelfAttention",
    "Spec",
    "build",
    "count_parameters",
    "load_model",
    "make_spec",
    "save_model",
]
