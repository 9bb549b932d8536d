"""From a float model to the integer graph."""

from bishop_sw.quantize.agreement import Agreement, measure_agreement
from bishop_sw.quantize.quantizer import quantize
from bishop_sw.quantize.table import LayerRow, layer_table
from bishop_sw.quantize.tokens import TokenAgreement, token_agreement

__all__ = [
    "Agreement",
    "LayerRow",
    "TokenAgreement",
    "layer_table",
    "measure_agreement",
    "quantize",
    "token_agreement",
]
