"""The tokens of one of our models, computed once and cached."""

import hashlib
import logging
from contextlib import suppress
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bishop_hw.errors import InputError
from bishop_sw import container
from bishop_sw.data.dataset import Batch
from bishop_sw.data.storage import progress
from bishop_sw.methods.probe.tokens import Tokens, require_finite
from bishop_sw.methods.pruning.choice import pruned
from bishop_sw.models import Model
from bishop_sw.models.activity import hooked
from bishop_sw.models.classifier import Classifier
from bishop_sw.models.pruned import check_prunable, last_blocks, needs_grid, ranked_neuron
from bishop_sw.models.steps import split_steps
from bishop_sw.models.uncert import token_logits, uncertainty
from bishop_sw.training.evaluation import logits_of
from bishop_sw.training.team import choose_device

log = logging.getLogger(__name__)

_KIND, _VERSION = "tokens", 1
_CPU_BATCH_VALUES, _GPU_BATCH_VALUES = 1 << 14, 1 << 18  # of the input


class Backbone:
    """A copy of a model that prunes no tokens, since a probe needs their grid.

    Its tokens are means over the steps: of what enters the pooling, or with a `block`, of what a
    token selector before that block would score.
    """

    def __init__(self, model: Model, block: str | None, device: str | None = None) -> None:
        if not isinstance(model.network, Classifier):
            raise InputError(
                "The probe cannot tell which tensor of your own module holds the tokens. Compute "
                "them, and give them as the data, with no model."
            )
        blocks = last_blocks(model.network)
        if block is not None:
            check_prunable(block, blocks, "block")
        prunable = [] if any(map(needs_grid, blocks.values())) else list(blocks)
        pruning = [path for path in prunable if path in model.pruning.keep]
        self.block = block
        self.audited = block or next(iter(pruning or prunable[-1:]), None)
        """The block before which Uncert's scores are taken."""

        self.fingerprint = model.weights_digest()
        self.model = pruned(model, replace(model.pruning, keep={}))
        self._device = choose_device(device)
        assert isinstance(self.model.network, Classifier)
        self._network = self.model.network.eval().to(self._device)
        self._network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._neuron = ranked_neuron(self._network, "probe")
        blank = np.zeros((1, *model.preprocessing.shape), np.uint8)
        _, rows, columns, self.channels = self._compute(blank)["values"].shape
        self.grid = rows, columns

    def tokens(self, samples: Batch, cache: Path | None) -> Tokens:
        """The file `cache` serves if it is of the same model and samples, and is renewed if not."""
        x, y = samples
        header = {"key": self._key(x)}
        if cache is None or (arrays := _cached(cache, header)) is None:
            arrays = self._compute_all(x)
            require_finite(arrays["values"], "The model's output")
            if cache is not None:
                container.write(cache, _KIND, _VERSION, header, arrays)
        values = arrays["values"].reshape(len(x), -1, self.channels)
        return Tokens(
            values=values, labels=y, grid=self.grid, uncert=arrays.get("uncert"), inputs=x
        )

    def _key(self, x: NDArray[np.uint8]) -> str:
        model = self.model
        settings = model.spec, model.preprocessing, model.pruning.ecp, model.pruning.bundle
        digest = hashlib.sha256(
            repr((self.fingerprint, self.block, self.audited, settings)).encode()
        )
        digest.update(np.ascontiguousarray(x).data)
        return digest.hexdigest()

    def _compute_all(self, x: NDArray[np.uint8]) -> dict[str, NDArray[np.float32]]:
        values = _CPU_BATCH_VALUES if self._device.type == "cpu" else _GPU_BATCH_VALUES
        size = max(values // prod(x.shape[1:]), 1)
        arrays: dict[str, NDArray[np.float32]] = {}
        for start in progress("Computing tokens", range(0, len(x), size), "batch"):
            for name, rows in self._compute(x[start : start + size]).items():
                if name not in arrays:
                    arrays[name] = np.empty((len(x), *rows.shape[1:]), np.float32)
                arrays[name][start : start + size] = rows
        return arrays

    @torch.no_grad()
    def _compute(self, x: NDArray[np.uint8]) -> dict[str, NDArray[np.float32]]:
        network, steps = self._network, self._network.spec.time_steps
        entering: dict[torch.nn.Module, Tensor] = {}
        pooling = network.get_submodule("mean_tokens")
        block = network.get_submodule(self.audited) if self.audited else None
        keep = {each: lambda m, x: entering.update({m: x[0]}) for each in (pooling, block) if each}
        with hooked(keep, before=True):
            logits_of(self.model, x)
        tokens, found = entering[pooling], {}
        if block is not None:
            scored = self._neuron(entering[block])
            logits = token_logits(scored, getattr(network, network.head_name))
            found["uncert"] = uncertainty(logits, steps).flatten(1)
            tokens = scored if self.block else tokens
        found["values"] = split_steps(tokens, steps).mean(0).movedim(1, -1)
        return {name: tensor.float().cpu().numpy() for name, tensor in found.items()}


def _cached(path: Path, header: dict[str, str]) -> dict[str, NDArray[Any]] | None:
    with suppress(InputError):  # missing or damaged
        stored = container.read(path, _KIND, _VERSION)
        if stored.header == header:
            log.info("Using the tokens in %s.", path)
            return stored.arrays
    return None
