"""How the host lays out an input for the first convolution."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bishop_hw import layouts
from bishop_hw.config import Config
from bishop_sw.graph.nodes import Pair


@dataclass(frozen=True)
class InputLayout:
    """The input inside a border of `pad_value`, which is what zero is before normalisation.

    The bits of a `still` image take the place of time. Other inputs are 8 planes, or one plane
    with `bits_as_channels`, which suits the few channels of event counts.
    """

    still: bool
    border: Pair = (0, 0)
    pad_value: tuple[int, ...] = ()
    bits_as_channels: bool = False

    def channels(self, of_input: int) -> int:
        return of_input * (layouts.INPUT_BITS if self.bits_as_channels else 1)

    def planes(self, config: Config) -> int:
        if self.bits_as_channels:
            return 1
        return layouts.INPUT_BITS // (config.steps if self.still else 1)

    def pad(self, sample: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """One sample, whose last axes are channels, height and width, with its border."""
        if not self.pad_value:
            return sample
        (rows, columns), (height, width) = self.border, sample.shape[-2:]
        padded = np.empty((*sample.shape[:-2], height + 2 * rows, width + 2 * columns), np.uint8)
        padded[...] = np.array(self.pad_value)[:, None, None]
        padded[..., rows : rows + height, columns : columns + width] = sample
        return padded

    def arrange(self, sample: NDArray[np.uint8]) -> NDArray[np.integer]:
        """One sample, with the border and the channels that the first convolution reads."""
        padded = self.pad(sample)
        return layouts.bits_as_channels(padded) if self.bits_as_channels else padded

    def pack(self, config: Config, sample: NDArray[np.uint8]) -> bytes:
        timed = layouts.pack_spikes if self.bits_as_channels else layouts.pack_events
        return (layouts.pack_image if self.still else timed)(config, self.arrange(sample))
