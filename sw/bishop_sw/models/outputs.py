"""The logits among whatever a network returns."""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass

import torch
from torch import Tensor

from bishop_hw.errors import InputError


def results_in(result: object) -> list[Tensor]:
    """The tensors that may be the logits, of which the first is taken for them.

    An entry named `logits` is the only one. A list of equal shapes is one result for each step.
    """
    if isinstance(result, Tensor):
        return [result] if result.ndim else []
    if is_dataclass(result):
        result = vars(result)
    elif hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, Mapping):
        return results_in(result.get("logits", tuple(result.values())))
    if not isinstance(result, list | tuple):
        return []
    found = [tensor for part in result for tensor in results_in(part)]
    if isinstance(result, list) and len(found) > 1 == len({tensor.shape for tensor in found}):
        return [torch.stack(found)]
    return found


def logits_from(network: Callable[[Tensor], object], batch: Tensor) -> Tensor:
    """Batch x classes. Results for each step are averaged."""
    count = len(batch)
    logits = next(iter(results_in(result := network(batch))), None)
    if logits is None or logits.ndim < 2:
        found = f"a {type(result).__name__}" if logits is None else tuple(logits.shape)
        raise InputError(f"The network returns {found}. Return logits, as batch x classes.")
    if logits.ndim == 3 and len(logits) == logits.shape[1] == count > 1:
        # With one more sample, it shows which axis runs over the steps.
        return logits_from(network, torch.cat([batch, batch[:1]]))[:count]
    if logits.ndim == 3 and count in logits.shape[:2]:
        return logits.mean(0 if logits.shape[1] == count else 1)
    if logits.ndim == 2 and not len(logits) % count:
        return logits if len(logits) == count else logits.unflatten(0, (-1, count)).mean(0)
    raise InputError(
        f"The network returns {tuple(logits.shape)} for a batch of {count}. Return batch x "
        "classes, or that for each step."
    )
