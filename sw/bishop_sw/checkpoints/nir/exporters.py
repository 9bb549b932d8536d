"""How neurons take a step. NIR leaves that open, and each library has its own way.

A `share` is the length of a step over a time constant.
"""

from torch import Tensor


class Euler:
    """NIR's own equations, by forward Euler steps."""

    seconds: float | None = None
    """The step that the library exports for, unless it is told another."""
    reset = "hard"
    strict = True
    subtracts_after_decay = True
    starts_at_reset = False
    caveat = ""

    def decay(self, share: Tensor) -> Tensor:
        return 1 - share

    def membrane_gain(self, share: Tensor, fires: bool) -> Tensor:
        """Of the input, beside `r`."""
        return share

    def current_gain(self, share: Tensor) -> Tensor:
        """Of the input, beside `w_in`."""
        return share


class SnnTorch(Euler):
    seconds = 1e-4
    reset = "subtract"


class SpikingJelly(Euler):
    seconds = 1e-4
    strict = subtracts_after_decay = False
    starts_at_reset = True


class Norse(Euler):
    subtracts_after_decay = False

    def current_gain(self, share: Tensor) -> Tensor:
        return share.new_ones(())


class Sinabs(Euler):
    seconds = 1.0
    reset = "subtract"
    strict = subtracts_after_decay = False
    caveat = (
        "This library's neurons can fire several times in a step, and the hardware's fire once. "
        "Check the accuracy."
    )

    def decay(self, share: Tensor) -> Tensor:
        return (-share).exp()

    def membrane_gain(self, share: Tensor, fires: bool) -> Tensor:
        return 1 - self.decay(share)


class Rockpool(Sinabs):
    seconds = 1e-3

    def membrane_gain(self, share: Tensor, fires: bool) -> Tensor:
        """It puts a decay into `r`, which its spiking neurons do not apply to their input."""
        return share / self.decay(share) if fires else share

    def current_gain(self, share: Tensor) -> Tensor:
        return self.decay(share)


EXPORTERS = {
    "nir": Euler(),
    **{kind.__name__.lower(): kind() for kind in (SnnTorch, SpikingJelly, Norse, Sinabs, Rockpool)},
}
