"""The attention core, its store of a head, and ECP."""

from bishop_hw.gateware.attention.core import AttentionCore

__all__ = ["AttentionCore"]
