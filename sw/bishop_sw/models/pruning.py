"""What is pruned, and how. Stored in the model file."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from math import ceil, isfinite
from numbers import Integral, Real
from typing import Any, TypeGuard

from bishop_hw.errors import InputError
from bishop_sw.graph.nodes import ECP_BUNDLE, Pair

FATES = ("skip", "drop", "merge")
COMPILED_RANKINGS = ("uncert", "probe")
RANKINGS = (*COMPILED_RANKINGS, "mean", "deviation", "rate", "random")
LARGEST_BUNDLE = (8, 32)


@dataclass(frozen=True, kw_only=True)
class Pruning:
    """The default prunes nothing."""

    ecp: Mapping[str, Pair] = field(default_factory=dict)
    """The thresholds for Q and K, by the path of a `SelfAttention`."""
    bundle: Pair = ECP_BUNDLE
    """ECP's, in tokens by steps."""
    keep: Mapping[str, float] = field(default_factory=dict)
    """By the path of a block of the last stage, the share that it keeps of the tokens it gets."""
    fate: str = "skip"
    """A token that is not kept skips to the head, is dropped, or merges into a kept one."""
    ranking: str = "uncert"
    """Or a probe's score, or a control: Uncert's two terms alone, the firing rate, and chance."""
    seed: int = 0
    """Of the random ranking."""
    scorers: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """By the path of a block, the weights that a probe learned for the tokens that enter it."""

    def __post_init__(self) -> None:
        for name, choices in (("fate", FATES), ("ranking", RANKINGS)):
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{name} is {value!r}. Choose from {', '.join(choices)}.")
        if not (_is_whole(self.seed) and 0 <= self.seed < 1 << 32):
            raise InputError(f"seed is {self.seed!r}. Give a whole number from 0 to {2**32 - 1}.")
        ratios = {block: _ratio(block, ratio) for block, ratio in self.keep.items()}
        plain = {
            "ecp": {layer: _thresholds(layer, pair) for layer, pair in self.ecp.items()},
            "bundle": _bundle(self.bundle),
            "keep": {block: ratio for block, ratio in ratios.items() if ratio < 1},
            "seed": int(self.seed),
            "scorers": {block: _scorer(block, weights) for block, weights in self.scorers.items()},
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)
        if self.ranking == "probe" and (lacking := self.keep.keys() - self.scorers.keys()):
            block = min(lacking)
            raise InputError(
                f"'{block}' has no probe to rank its tokens. Train one with `bishop probe --block "
                f"{block}` and give it to `bishop prune --probe`, or set the ranking to uncert."
            )

    def require_compilable(self) -> None:
        if self.keep and self.fate == "merge":
            raise InputError(
                "Tokens merge in PyTorch only. To compile or analyse the model, set the fate to "
                "skip or drop, as with `bishop prune --fate`."
            )
        if self.keep and self.ranking not in COMPILED_RANKINGS:
            raise InputError(
                f"The ranking {self.ranking!r} is a control, for PyTorch only. To compile or "
                "analyse the model, set it to uncert, as with `bishop prune --ranking`."
            )

    def to_dict(self) -> dict[str, Any]:
        """Without a probe, as releases that know of none can read it."""
        return {name: value for name, value in asdict(self).items() if value or name != "scorers"}


def kept_count(ratio: float, tokens: int) -> int:
    """Rounded up, but not for the sake of a float's error: 0.28 * 25 is above 7."""
    return max(ceil(ratio * tokens * (1 - 1e-7)), 1)


def _is_whole(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _ratio(block: str, ratio: Any) -> float:
    if isinstance(ratio, bool) or not (isinstance(ratio, Real) and 0 < float(ratio) <= 1):
        raise InputError(
            f"The keep ratio of '{block}' is {ratio!r}. Give a number above 0, and at most 1."
        )
    return float(ratio)


def _scorer(block: str, weights: Any) -> tuple[float, ...]:
    if not all(isinstance(weight, Real) and isfinite(weight) for weight in weights):
        raise InputError(f"The scorer of '{block}' is not finite numbers. Train its probe again.")
    return tuple(map(float, weights))


def _thresholds(layer: str, given: Any) -> Pair:
    pair = given if isinstance(given, tuple | list) else (given, given)
    if len(pair) != 2 or not all(_is_whole(value) and value >= 1 for value in pair):
        raise InputError(
            f"The ECP threshold of '{layer}' is {given!r}. Give a whole number from 1, which "
            "loses nothing, to the width of a head; or two, for Q and K."
        )
    return int(pair[0]), int(pair[1])


def _bundle(sides: Any) -> Pair:
    fits = isinstance(sides, tuple | list) and len(sides) == 2
    if not fits or not all(
        _is_whole(side) and 1 <= side <= most and not side & side - 1
        for side, most in zip(sides, LARGEST_BUNDLE, strict=True)
    ):
        tokens, steps = LARGEST_BUNDLE
        raise InputError(
            f"The ECP bundle is {sides!r}. Give two powers of two: up to {tokens} tokens, then "
            f"up to {steps} steps."
        )
    return int(sides[0]), int(sides[1])
