"""Spells each compound of a float graph with the nodes that the integer graph has."""

from bishop_sw.tracing.lowering.chains import merge_chains
from bishop_sw.tracing.lowering.compounds import lower
from bishop_sw.tracing.lowering.trains import levels_as_trains

__all__ = ["levels_as_trains", "lower", "merge_chains"]
