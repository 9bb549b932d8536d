"""How a block finds its twin that is made of one vendor's cells."""

from abc import ABC, abstractmethod
from typing import Any

from amaranth import Module


class VendorCells(ABC):
    """Given as Amaranth's `platform`, it builds the blocks for which its cells are better.

    A twin has its block's ports and latency. The modules that it adds are named after `top`.
    """

    def __init__(self, top: str) -> None:
        self.top = top

    @abstractmethod
    def masked_row(self, row: Any) -> Module:
        """The body of `row`, a MaskedRow of unsigned operands in two lanes or more."""

    @abstractmethod
    def verilog(self) -> str:
        """The modules that the twins built so far instantiate."""
