"""Spells each compound of a float graph with the nodes that the integer graph has."""

from bishop_sw.tracing.lowering.compounds import lower

__all__ = ["lower"]
