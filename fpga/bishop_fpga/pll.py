"""Each family's PLL, set from the frequency wanted."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from amaranth import C, Instance, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from bishop_fpga.devices import Device
from bishop_hw.errors import InputError

FINE_STEPS = 8  # of the ECP5's phase, in a period of the oscillator
GOWIN_STEPS = 16  # of Gowin's, in a period of the output
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Dividers:
    """The oscillator runs at `reference_mhz / reference * feedback`; `output` divides that."""

    reference_mhz: float
    reference: int
    feedback: int
    output: int
    vco_range: tuple[int, int]

    @property
    def vco_mhz(self) -> float:
        return round(self.reference_mhz / self.reference * self.feedback, 6)

    @property
    def output_mhz(self) -> float:
        return self.vco_mhz / self.output

    @property
    def on_limit(self) -> bool:
        """A crystal's error then takes the oscillator out of its range."""
        return self.vco_mhz in self.vco_range


def solve_ecp5(reference_mhz: float, wanted_mhz: float) -> Dividers:
    references = range(1, int(reference_mhz / 10) + 1)
    choices = _dividing(reference_mhz, wanted_mhz, references, range(1, 129), (400, 800))
    return _nearest(choices, reference_mhz, wanted_mhz)


def solve_xilinx(reference_mhz: float, wanted_mhz: float) -> Dividers:
    """For a 7-series PLLE2 of the slowest grade."""
    references = range(1, int(reference_mhz / 19) + 1)
    choices = _dividing(reference_mhz, wanted_mhz, references, range(2, 65), (800, 1600))
    return _nearest(choices, reference_mhz, wanted_mhz)


def solve_gowin(reference_mhz: float, wanted_mhz: float) -> Dividers:
    """Its loop closes after the output divider. The range is one that GW1N and GW2A share."""
    choices = (
        Dividers(reference_mhz, reference, multiplier * output, output, (500, 1200))
        for reference in range(1, min(int(reference_mhz / 3), 64) + 1)
        for multiplier in range(1, 65)
        for output in (2, 4, 8, 16, 32, 48, 64, 80, 96, 112, 128)
    )
    return _nearest(choices, reference_mhz, wanted_mhz)


def _dividing(
    reference_mhz: float,
    wanted_mhz: float,
    references: range,
    feedbacks: range,
    vco_range: tuple[int, int],
) -> Iterable[Dividers]:
    """Each setting of the oscillator, with the two output dividers that come nearest."""
    for reference in references:
        for feedback in feedbacks:
            below = int(reference_mhz / reference * feedback / wanted_mhz)
            for output in below, below + 1:
                output = min(max(output, 2), 128)
                yield Dividers(reference_mhz, reference, feedback, output, vco_range)


def _nearest(candidates: Iterable[Dividers], reference_mhz: float, wanted_mhz: float) -> Dividers:
    """Dividers that give `wanted_mhz` to one part in a thousand."""
    choices = [
        each for each in candidates if each.vco_range[0] <= each.vco_mhz <= each.vco_range[1]
    ]
    if not choices:
        raise InputError(f"The PLL cannot lock to {reference_mhz:g} MHz. Use a faster oscillator.")

    def error(choice: Dividers) -> float:
        return round(abs(choice.output_mhz - wanted_mhz), 6)

    # A fast phase detector and an oscillator in mid-range have the least jitter.
    best = min(
        choices,
        key=lambda c: (error(c), c.on_limit, c.reference, abs(2 * c.vco_mhz - sum(c.vco_range))),
    )
    if not error(best) <= TOLERANCE * wanted_mhz:
        raise InputError(
            f"The PLL cannot make {wanted_mhz:g} MHz from {reference_mhz:g} MHz. "
            f"The nearest that it can is {best.output_mhz:.2f} MHz."
        )
    return best


class Pll(wiring.Component):
    """Makes `clock` from `reference`, and `shifted`, which lags it by `phase_degrees`."""

    reference: Signal
    clock: Signal
    shifted: Signal
    locked: Signal

    def __init__(self, dividers: Dividers, phase_degrees: float = 0) -> None:
        self.dividers, self.phase_degrees = dividers, phase_degrees % 360
        super().__init__({"reference": In(1), "clock": Out(1), "shifted": Out(1), "locked": Out(1)})


class Ecp5Pll(Pll):
    def __init__(self, reference_mhz: float, clock_mhz: float, phase_degrees: float = 0) -> None:
        super().__init__(solve_ecp5(reference_mhz, clock_mhz), phase_degrees)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        dividers = self.dividers
        feedback = Signal()
        lag = round(self.phase_degrees / 360 * dividers.output * FINE_STEPS)
        # The primary output only closes the loop, so the others may divide by any number.
        outputs = {
            "CLKOP": (feedback, dividers.feedback, 0),
            "CLKOS": (self.clock, dividers.output, 0),
            "CLKOS2": (self.shifted, dividers.output, lag),
        }
        settings: dict[str, Any] = {}
        for name, (signal, divider, steps) in outputs.items():
            settings |= {
                f"o_{name}": signal,
                f"p_{name}_ENABLE": "ENABLED",
                f"p_{name}_DIV": divider,
                f"p_{name}_CPHASE": divider - 1 + steps // FINE_STEPS,  # divider - 1 is no lag
                f"p_{name}_FPHASE": steps % FINE_STEPS,
            }
        m.submodules.primitive = Instance(
            "EHXPLLL",
            # The loop filter that Project Trellis's ecppll uses for every frequency.
            a_ICP_CURRENT="12",
            a_LPF_RESISTOR="8",
            a_MFG_ENABLE_FILTEROPAMP="1",
            a_MFG_GMCREF_SEL="2",
            p_CLKI_DIV=dividers.reference,
            p_CLKFB_DIV=1,
            p_FEEDBK_PATH="CLKOP",
            i_CLKI=self.reference,
            i_CLKFB=feedback,
            i_RST=0,
            i_STDBY=0,
            o_LOCK=self.locked,
            **settings,
        )
        return m


class GowinPll(Pll):
    def __init__(
        self, reference_mhz: float, clock_mhz: float, device: str, phase_degrees: float = 0
    ) -> None:
        self.device = device
        super().__init__(solve_gowin(reference_mhz, clock_mhz), phase_degrees)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        dividers = self.dividers
        unused = {"RESET": 1, "RESET_P": 1, "CLKFB": 1, "FBDSEL": 6, "IDSEL": 6, "ODSEL": 6}
        unused |= {"PSDA": 4, "DUTYDA": 4, "FDLY": 4}
        lag = round(self.phase_degrees / 360 * GOWIN_STEPS) % GOWIN_STEPS
        tied: dict[str, Any] = {f"i_{name}": C(0, width) for name, width in unused.items()}
        m.submodules.primitive = Instance(
            "rPLL",
            p_DEVICE=self.device,
            p_FCLKIN=f"{dividers.reference_mhz:g}",
            p_IDIV_SEL=dividers.reference - 1,
            p_FBDIV_SEL=dividers.feedback // dividers.output - 1,
            p_ODIV_SEL=dividers.output,
            p_PSDA_SEL=f"{lag:04b}",
            i_CLKIN=self.reference,
            o_CLKOUT=self.clock,
            o_CLKOUTP=self.shifted,
            o_LOCK=self.locked,
            **tied,
        )
        return m


class XilinxPll(Pll):
    """It has no `shifted`."""

    def __init__(self, reference_mhz: float, clock_mhz: float) -> None:
        super().__init__(solve_xilinx(reference_mhz, clock_mhz))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        dividers = self.dividers
        feedback, unbuffered = Signal(), Signal()
        m.submodules.primitive = Instance(
            "PLLE2_BASE",
            p_CLKIN1_PERIOD=1e3 / dividers.reference_mhz,
            p_DIVCLK_DIVIDE=dividers.reference,
            p_CLKFBOUT_MULT=dividers.feedback,
            p_CLKOUT0_DIVIDE=dividers.output,
            i_CLKIN1=self.reference,
            i_CLKFBIN=feedback,
            i_RST=0,
            i_PWRDWN=0,
            o_CLKFBOUT=feedback,
            o_CLKOUT0=unbuffered,
            o_LOCKED=self.locked,
        )
        m.submodules.buffer = Instance("BUFG", i_I=unbuffered, o_O=self.clock)
        return m


def dividers_for(device: Device, reference_mhz: float, clock_mhz: float) -> Dividers:
    solvers = {"ecp5": solve_ecp5, "gowin": solve_gowin, "xilinx": solve_xilinx}
    return solvers[device.family](reference_mhz, clock_mhz)


def make_pll(
    device: Device, reference_mhz: float, clock_mhz: float, phase_degrees: float = 0
) -> Pll:
    if device.family == "gowin":
        return GowinPll(reference_mhz, clock_mhz, device.name, phase_degrees)
    if device.family == "xilinx":
        return XilinxPll(reference_mhz, clock_mhz)
    return Ecp5Pll(reference_mhz, clock_mhz, phase_degrees)
