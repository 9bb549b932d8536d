"""Writes in place, which every tensor that shares the memory sees."""

from collections.abc import Iterator
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

Content = TypeVar("Content")
Layout = tuple[torch.Size, tuple[int, ...], int]


class Writes(Generic[Content]):
    def __init__(self) -> None:
        self._count = 0
        self._by_base = WeakIdKeyDictionary()
        """The last write through each layout, with its number, oldest first."""
        self._seen = WeakIdKeyDictionary()

    def add(self, tensor: Tensor, content: Content) -> None:
        self._count += 1
        writes = self._by_base.setdefault(_base(tensor), {})
        writes.pop(_layout(tensor), None)
        writes[_layout(tensor)] = self._count, content

    def mark_current(self, tensor: Tensor) -> None:
        if _base(tensor) in self._by_base:
            self._seen[tensor] = self._count

    def missed_by(self, tensor: Tensor) -> Iterator[tuple[Tensor, Content]]:
        """With each, which written element each of the tensor's now is, or -1."""
        for layout, (number, content) in self._by_base.get(_base(tensor), {}).items():
            if number > self._seen.get(tensor, 0):
                memory = torch.full((tensor.untyped_storage().nbytes() // tensor.itemsize,), -1)
                memory.as_strided(*layout).copy_(torch.arange(layout[0].numel()).view(layout[0]))
                if ((places := memory.as_strided(*_layout(tensor))) >= 0).any():
                    yield places, content
        self.mark_current(tensor)


def _base(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _layout(tensor: Tensor) -> Layout:
    return tensor.shape, tensor.stride(), int(tensor.storage_offset())
