"""From an ordinary `torch.nn.Module` to a float graph of the accelerator's operations."""

from bishop_sw.models.traced.graph import FloatGraph
from bishop_sw.tracing.capture import capture, trace, without_code
from bishop_sw.tracing.watcher import own_logits

__all__ = ["FloatGraph", "capture", "own_logits", "trace", "without_code"]
