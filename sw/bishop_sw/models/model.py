"""A network together with what it needs to be used, and the file that holds both."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import torch
from numpy.typing import NDArray
from torch import nn

from bishop_hw.errors import InputError
from bishop_hw.reprs import one_line
from bishop_sw import container, headers
from bishop_sw.data import Preprocessing
from bishop_sw.models.families import count_parameters, outline
from bishop_sw.models.neuron import LIF
from bishop_sw.models.pafs import Calibration, Corrected
from bishop_sw.models.pafs_head import PREFIX
from bishop_sw.models.pruned import pruned_copy, pruning_of
from bishop_sw.models.pruning import Pruning
from bishop_sw.models.spec import Spec
from bishop_sw.models.traced.network import TracedNetwork
from bishop_sw.models.traced.stage import Layer

KIND = "model"
VERSION = 1

_AS_IN_THE_NETWORK = Pruning()
_TRIAL_SIDE = 32


@dataclass
class Model:
    network: nn.Module
    """Maps a normalised batch to logits."""
    spec: Spec | None
    """None for a module of the user's own, and for its traced graph."""
    preprocessing: Preprocessing
    weight_bits: int | None = None
    """The width that the weights were trained for, if training knew of one."""
    pruning: Pruning = _AS_IN_THE_NETWORK
    """A network that prunes otherwise is replaced by a copy that prunes so, when the model is
    made. So `dataclasses.replace` keeps the two in step, whichever it changes."""
    pafs: Calibration | None = None
    """From `robustify`. It is no part of `network`; `module` has both."""

    __repr__ = one_line

    def __post_init__(self) -> None:
        if self.pruning is _AS_IN_THE_NETWORK:
            self.pruning = pruning_of(self.network)
        elif self.pruning != pruning_of(self.network):
            self.network = pruned_copy(self.network, self.pruning, self.preprocessing)
        if self.pafs and self.pafs.graph.steps != self.preprocessing.time_steps:
            raise InputError(
                f"The model's PAFS head takes {self.pafs.graph.steps} frames of events, and its "
                f"input has the shape {self.preprocessing.shape}. Change the model from before "
                "robustify, and robustify it again."
            )

    @property
    def arch(self) -> str:
        return self.spec.arch if self.spec else "traced network"

    @property
    def module(self) -> nn.Module:
        """Maps a normalised batch to the model's answer: `network`, corrected if there is PAFS."""
        if self.pafs is None:
            return self.network
        return Corrected(self.network, str(self.network.head_name), self.pafs.head)

    def fingerprint(self) -> str:
        """Of all that decides the integer graph's layers and weights."""
        facts = [self.spec and self.spec.to_dict(), self.pruning.to_dict()]
        text = json.dumps([*facts, self.preprocessing.shape], sort_keys=True)
        return self._digest(text)

    def weights_digest(self) -> str:
        return self._digest("")

    def _digest(self, facts: str) -> str:
        digest = hashlib.sha256(facts.encode())
        for tensor in self.network.state_dict().values():
            digest.update(tensor.float().cpu().numpy().astype("<f4").tobytes())
        return digest.hexdigest()

    @property
    def parameters(self) -> int:
        return count_parameters(self.network)


def save_model(model: Model, path: Path | str) -> None:
    """Of a built-in architecture, or of a `TracedNetwork`."""
    network: dict[str, Any]
    if model.spec:
        network = {"spec": model.spec.to_dict()}
    elif isinstance(model.network, TracedNetwork):
        layers = msgspec.to_builtins(model.network.plan)
        network = {"layers": layers, "steps": model.network.steps}
    else:
        raise InputError("A model file holds no code. Trace the module with bishop.save_model.")
    header = network | {
        "preprocessing": model.preprocessing.to_dict(),
        "weight_bits": model.weight_bits,
    }
    if model.pruning != Pruning():
        header["pruning"] = model.pruning.to_dict()
    arrays = {
        name: (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()
        for name, tensor in model.network.state_dict().items()
    }
    if model.pafs:
        header["pafs"], more = model.pafs.to_arrays()
        arrays |= more
    container.write(path, KIND, VERSION, header, arrays)


def load_model(path: Path | str) -> Model:
    """Read a model file. The network is in eval mode, in float32."""
    _, header, arrays = container.read(path, KIND, VERSION)
    try:
        rule = Preprocessing.from_dict(header["preprocessing"])
        pruning = headers.restore(Pruning, header.get("pruning", {}))
        if (bits := header["weight_bits"]) is not None and not (
            type(bits) is int and 1 < bits < 33
        ):
            raise ValueError(f"weight_bits is {bits!r}")
        if "layers" in header:
            return Model(_traced(header, arrays, rule), None, rule, bits, pruning)
        spec = headers.restore(Spec, header["spec"])
        if rule.shape[:-2] not in ((spec.in_channels,), (spec.time_steps, spec.in_channels)):
            raise ValueError(f"its network does not take inputs of shape {rule.shape}")
        pafs = None
        if "pafs" in header:
            ours = {name: arrays.pop(name) for name in [*arrays] if name.startswith(PREFIX)}
            pafs = Calibration.from_arrays(header["pafs"], ours)
        network = _filled(outline(spec), arrays)
        if pruning != Pruning():
            # ECP is set up by a trial run, whose memory must not follow the size in the header.
            small = replace(rule, height=_TRIAL_SIDE, width=_TRIAL_SIDE, short_side=None)
            network = pruned_copy(network, pruning, small)
        if pafs:
            _check_pafs(pafs, network, spec)
        model = Model(network, spec, rule, bits, pruning, pafs)
    except headers.FAULTS as error:
        raise InputError(
            f"{path} does not describe a valid model ({headers.describe(error)}). "
            "Import or train it again."
        ) from error
    return model


def _traced(
    header: dict[str, Any], arrays: dict[str, NDArray[Any]], rule: Preprocessing
) -> TracedNetwork:
    layers = msgspec.convert(header["layers"], list[Layer])
    if unreal := [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]:
        raise ValueError(f"{unreal[0]!r} is {arrays[unreal[0]].dtype}")
    tensors = {name: torch.tensor(array).float() for name, array in arrays.items()}
    network = TracedNetwork(layers, msgspec.convert(header["steps"], int), tensors)
    if network.input_shape != rule.shape:
        raise ValueError(f"its network does not take inputs of shape {rule.shape}")
    return network


def _check_pafs(pafs: Calibration, network: nn.Module, spec: Spec) -> None:
    fits = pafs.head.anchor.classifier.weight.shape == (spec.classes, spec.widths[-1])
    if not (fits and all(isinstance(network.get_submodule(p), LIF) for p in pafs.head.layers)):
        raise ValueError("its PAFS head was made for another network")


def _filled(network: nn.Module, arrays: dict[str, NDArray[Any]]) -> nn.Module:
    """An outline with `arrays` as its tensors, so it takes no more memory than the file backs."""
    wanted = network.state_dict()
    if odd := wanted.keys() ^ arrays.keys():
        raise ValueError(f"only one of its network and its arrays has {min(odd)!r}")
    for name, like in wanted.items():
        array, kinds = arrays[name], "f" if like.is_floating_point() else "fi"
        if array.shape != like.shape or array.dtype.kind not in kinds:
            raise ValueError(f"{name!r} is {array.dtype} of shape {array.shape}")
    network.load_state_dict({name: torch.tensor(arrays[name]) for name in wanted}, assign=True)
    return network.float().eval()
