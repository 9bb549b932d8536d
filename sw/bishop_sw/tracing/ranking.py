"""The calls after the logits that cannot change the label, such as a softmax in any spelling."""

from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from bishop_sw.tracing.calls import COPIES, leaves

_RISING = {"exp", "log", "log10", "log1p", "log2", "log_sigmoid", "sigmoid", "softplus", "tanh"}
_RISING |= {"softsign", "special_expit"}
_OVER_CLASSES = {"argmax", "log_softmax", "max", "normalize", "softmax"}
_OVER_CLASSES |= {"special_log_softmax", "special_softmax"}
_OFFSETS = {"amax", "amin", "logsumexp", "max", "min"}
_DIVISORS = {"linalg_norm", "linalg_vector_norm", "norm", "std"}
_DIVISIONS = {"div", "divide", "true_divide", "truediv"}


class Ranking:
    def __init__(self, samples: int) -> None:
        self._samples = samples
        self._earlier = WeakIdKeyDictionary()
        """For a tensor that ranks the classes as another did, that other one."""
        self._offsets, self._divisors = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        """Tensors of one value for each sample, which only the host could compute."""

    def logits(self, result: Tensor) -> Tensor:
        return self._earlier.get(result, result)

    def note(self, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        outputs = leaves(result, Tensor)
        if not (outputs and args and isinstance(x := args[0], Tensor)):
            return
        logits, is_late = self.logits(x), x in self._earlier
        is_rows = logits.shape[:-1] == (self._samples,)
        if is_rows and outputs[0].shape == (self._samples, 1):
            if name in _DIVISORS or (name == "sum" and is_late and (x >= 0).all()):
                self._divisors[outputs[0]] = True
            elif name in _OFFSETS:
                self._offsets[outputs[0]] = True
        keeps = is_rows and self._keeps_label(name, is_late, args[1:], kwargs)
        for output in outputs:
            self._earlier.pop(output, None)
            if keeps and output is not logits:
                self._earlier[output] = logits

    def _keeps_label(self, name: str, is_late: bool, args: Any, kwargs: dict[str, Any]) -> bool:
        other = args[0] if args else None
        if name in _OVER_CLASSES:
            axis = kwargs.get("dim", kwargs.get("axis", 1 if name == "normalize" else other))
            if axis is None:
                return "softmax" in name
            return isinstance(axis, int) and axis in (1, -1)
        if name in ("topk", "sort", "argsort"):
            falling = kwargs.get("largest", kwargs.get("descending", name == "topk"))
            return falling and kwargs.get("dim", -1) in (1, -1) and len(args) <= (name == "topk")
        if isinstance(other, Tensor) and other.ndim:
            return other in (self._divisors if name in _DIVISIONS else self._offsets) and (
                name in _DIVISIONS or name == "sub"
            )
        if not is_late:
            return name in _RISING
        if name in _DIVISIONS | {"mul"}:
            return isinstance(other, int | float) and other > 0 and not kwargs
        return name in _RISING | COPIES | {"add", "sub"}
