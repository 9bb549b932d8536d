"""PAFS from start to end, and the simpler methods that it must beat to be worth its cost."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from bishop_sw.graph.nodes import Graph
from bishop_sw.methods.descent import seeded
from bishop_sw.methods.pafs import stages
from bishop_sw.methods.pafs.bases import Basis, principal_basis, random_basis, residual_basis
from bishop_sw.methods.pafs.descent import Scores, descend, score
from bishop_sw.methods.pafs.features import Features
from bishop_sw.methods.pafs.splits import TEST, TRAINING, VALIDATION
from bishop_sw.methods.pafs.stages import Cache, Epochs
from bishop_sw.models import count_parameters
from bishop_sw.models.pafs_head import ADAPTER_WIDTH, Head, opinion, zero_linear


@dataclass(frozen=True)
class Method(Scores):
    """Test accuracies, and what they cost."""

    parameters: int
    """Those that were trained."""
    scale: float | None = None
    """Of the correction, if the method has one."""


@dataclass(frozen=True)
class Study:
    """The methods on one set of features. Each starts from `seed`, whichever others are run."""

    cache: Cache
    epochs: Epochs
    seed: int

    def pafs(
        self, graph: Graph, layers: Sequence[str], classifier: nn.Module
    ) -> tuple[Head, dict[str, Method]]:
        """The head to deploy, and the results of the `backbone`, the `adapter` and `pafs`."""
        with seeded(self.seed):
            head = Head(graph, layers)
            adapter = stages.fit_anchor(head, classifier, self.cache, self.epochs.adapter)
        test = stages.examples(self.cache, stages.pooled_alone)[TEST]
        results = {
            "backbone": Method(**vars(score(head.anchor.classifier, test)), parameters=0),
            "adapter": Method(**vars(adapter), parameters=_adapter_size(head)),
            "pafs": self._scaffolded(head, residual_basis),
        }
        return head.requires_grad_(False).eval(), results

    def controls(self, head: Head) -> dict[str, Method]:
        """The last three correct the anchor of `head`, and the first two take its place."""
        classes, features = head.anchor.classifier.weight.shape
        size = _adapter_size(head) + count_parameters(head.correction)
        with seeded(self.seed):
            down = nn.Linear(features, ADAPTER_WIDTH, bias=False)
            low_rank = nn.Sequential(down, zero_linear(ADAPTER_WIDTH, classes, bias=False))
            results = {"lora": self._beside_classifier(head, low_rank)}
        with seeded(self.seed):
            results["mlp"] = self._beside_classifier(head, _mlp(features, classes, size))
        return results | {
            "logit_only": self._logit_only(head),
            "pca": self._scaffolded(copy.deepcopy(head), principal_basis),
            "random": self._scaffolded(copy.deepcopy(head), random_basis),
        }

    def _scaffolded(self, head: Head, basis: Basis) -> Method:
        with seeded(self.seed):
            stages.fit_scaffolds(head, self.cache[TRAINING], basis)
            scale, scores = stages.fit_correction(head, self.cache, self.epochs.correction)
        size = _adapter_size(head) + count_parameters(head.correction)
        return Method(**vars(scores), parameters=size, scale=scale)

    def _logit_only(self, head: Head) -> Method:
        def without_trajectories(features: Features) -> tuple[Tensor, Tensor]:
            logits = head.anchor(features.pooled)
            return opinion(logits), logits

        sets = stages.examples(self.cache, without_trajectories)
        inputs, logits, _ = sets[TEST]["clean"]
        with seeded(self.seed):
            network = _mlp(inputs.shape[1], logits.shape[1], count_parameters(head.correction))
            scale, scores = stages.fit_scaled(network, sets, self.epochs.correction)
        size = _adapter_size(head) + count_parameters(network)
        return Method(**vars(scores), parameters=size, scale=scale)

    def _beside_classifier(self, head: Head, network: nn.Module) -> Method:
        sets = stages.examples(self.cache, lambda f: (f.pooled, head.anchor.classifier(f.pooled)))
        descend(network, sets[TRAINING], sets[VALIDATION], self.epochs.adapter)
        return Method(**vars(score(network, sets[TEST])), parameters=count_parameters(network))


def _adapter_size(head: Head) -> int:
    return count_parameters(head.anchor) - count_parameters(head.anchor.classifier)


def _mlp(inputs: int, outputs: int, parameters: int) -> nn.Module:
    """With one hidden layer, whose width brings it nearest to so many parameters."""
    width = max(round((parameters - outputs) / (inputs + 1 + outputs)), 1)
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), zero_linear(width, outputs))
