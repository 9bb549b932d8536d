"""A whole network, whose last stage can prune tokens."""

from collections.abc import Sequence

from torch import Tensor, nn

from bishop_hw.errors import InputError
from bishop_sw.models.chain import Chain, Fork, Scale, Step
from bishop_sw.models.neuron import LIF
from bishop_sw.models.spec import Spec
from bishop_sw.models.steps import MeanSteps, MergeSteps, RepeatSteps
from bishop_sw.models.uncert import Tokens

SELECTOR = "selector"
"""The name of a block's `TokenSelector`, if it has one."""


class MeanTokens(nn.Module):
    def forward(self, x: Tensor | Tokens) -> Tensor:
        """Tokens that skipped or merged count; dropped ones do not."""
        if isinstance(x, Tensor):
            return x.mean((2, 3))
        if x.sizes is not None:
            sizes = x.sizes.repeat(len(x.values) // len(x.sizes), 1)
            return (x.values * sizes[:, None, None]).sum((2, 3)) / x.total
        if x.skipped:
            return sum(x.skipped, x.values.sum((2, 3)) / x.total)
        return x.values.mean((2, 3))


class Classifier(Chain):
    """Into time steps, `body`, the means over tokens and time, and the head.

    `body` ends in spikes, unless there is a `head_neuron` or `membrane` is set. With a
    `second_head`, the logits are the mean of the two.
    """

    def __init__(
        self,
        spec: Spec,
        body: Sequence[Step],
        *,
        head: str = "head",
        head_bias: bool = True,
        second_head: str = "",
        head_neuron: Sequence[tuple[str, nn.Module]] = (),
        membrane: bool = False,
        first: Sequence[str] = (),
    ) -> None:
        enter = MergeSteps if spec.dataset == "dvs" else RepeatSteps
        steps: list[Step] = [
            ("steps", enter(spec.time_steps)),
            *body,
            ("mean_tokens", MeanTokens()),
            *head_neuron,
            ("mean_steps", MeanSteps(spec.time_steps)),
            (head, nn.Linear(spec.widths[-1], spec.classes, head_bias)),
        ]
        if second_head:
            second = (second_head, nn.Linear(spec.widths[-1], spec.classes, head_bias))
            steps[-1:] = [Fork(steps[-1:], [second]), ("mean_heads", Scale(0.5))]
        super().__init__(steps, first)
        self.spec, self.head_name, self.membrane = spec, head, membrane
        self.head_neuron_name = head_neuron[0][0] if head_neuron else ""
        neurons = {path: layer for path, layer in self.named_modules() if isinstance(layer, LIF)}
        for path, tau in spec.taus.items():
            if path not in neurons:
                raise InputError(f"{spec.arch} has no neuron {path!r}. Leave it out of taus.")
            neurons[path].tau = tau
        self._pooling = [name for name, _ in self._plan].index("mean_tokens")

    @property
    def last_blocks(self) -> dict[str, nn.Module]:
        """The blocks of a transformer's last stage, by path. A ResNet has none."""
        name = self._plan[self._pooling - 1][0] or ""
        stage = self.get_submodule(name)
        if not isinstance(stage, nn.Sequential):
            return {}
        return {f"{name}.{index}": block for index, block in enumerate(stage)}

    def forward(self, x: Tensor) -> Tensor:
        if any(hasattr(block, SELECTOR) for block in self.last_blocks.values()):
            return self.from_last_stage(self.to_last_stage(x))
        return super().forward(x)

    def to_last_stage(self, x: Tensor) -> Tensor:
        return self._run(self._plan[: self._pooling - 1], x)

    def from_last_stage(self, x: Tensor) -> Tensor:
        tokens, head = Tokens(x, (x.shape[2], x.shape[3])), self.get_submodule(self.head_name)
        for block in self.last_blocks.values():
            if hasattr(block, SELECTOR):
                tokens = block.get_submodule(SELECTOR)(tokens, head)
            tokens = Tokens(block(tokens.values), *tokens[1:])
        return self._run(self._plan[self._pooling + 1 :], self.get_submodule("mean_tokens")(tokens))
