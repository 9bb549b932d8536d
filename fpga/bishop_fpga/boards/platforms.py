"""Finds the Amaranth platform that a board names, and checks that it has the pins that we need."""

import importlib
import inspect
import pkgutil
import re
import runpy
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import amaranth_boards
from amaranth.build import Attrs, Platform
from amaranth.build.res import ResourceError
from amaranth.vendor import XilinxPlatform
from amaranth_boards.resources import UARTResource
from amaranth_boards.tang_primer_20k import TangPrimer20kPlatform

from bishop_fpga.boards.board import Board
from bishop_fpga.sdram.chip import DATA_WIDTHS, SDRAM_256_MBIT, Chip, usual_chip
from bishop_hw.errors import InputError
from bishop_hw.toml_files import suggestion


def load(reference: str, folder: Path, uart: Mapping[str, str]) -> Callable[[], Platform]:
    """`reference` is `MODULE:CLASS` of amaranth-boards, or `FILE.py:CLASS` from `folder`.

    The pins of `uart`, if there are any, take the place of the platform's own serial port.
    """
    source, _, name = reference.rpartition(":")
    if not source:
        raise InputError(f"'platform' is {reference!r}. Give MODULE:CLASS or FILE.py:CLASS.")
    members = _run_file(folder / source) if source.endswith(".py") else _import_board(source)
    classes = {
        key: value
        for key, value in members.items()
        if isinstance(value, type) and issubclass(value, Platform) and not inspect.isabstract(value)
    }
    if name not in classes:
        raise InputError(f"{source} has no platform {name!r}. {suggestion(name, classes)}")
    for role, pin in uart.items():
        if not re.fullmatch(r"[A-Za-z]{0,2}[0-9]{1,3}", pin):
            raise InputError(f"'uart.{role}' is {pin!r}. Give a pin of the package, such as M1.")

    def make() -> Platform:
        try:
            platform: Any = classes[name]()
        except Exception as error:  # not our code
            raise InputError(f"Cannot make {name}: {error!r}. Mend it, or use another.") from error
        if _definer(platform, "family") is TangPrimer20kPlatform:
            platform.family = "GW2A-18"  # as Apicula builds for it; amaranth-boards says 18C
        if uart:
            pins = {role: pin.upper() for role, pin in uart.items()}
            platform.resources.pop(("uart", 0), None)
            standard = "IOSTANDARD" if isinstance(platform, XilinxPlatform) else "IO_TYPE"
            platform.add_resources([UARTResource(0, **pins, attrs=Attrs(**{standard: "LVCMOS33"}))])
        return platform

    return make


def _definer(platform: Platform, attribute: str) -> type | None:
    return next((each for each in type(platform).__mro__ if attribute in vars(each)), None)


def _import_board(module: str) -> dict[str, Any]:
    module = module.removeprefix("amaranth_boards.")
    known = [each.name for each in pkgutil.iter_modules(amaranth_boards.__path__) if not each.ispkg]
    if module not in known:
        raise InputError(f"amaranth-boards has no module {module!r}. {suggestion(module, known)}")
    return vars(importlib.import_module(f"amaranth_boards.{module}"))


def _run_file(path: Path) -> dict[str, Any]:
    try:
        return runpy.run_path(str(path))
    except Exception as error:  # the user's own code, which may raise anything
        raise InputError(f"Cannot load the platform's file {path}: {error!r}. Mend it.") from error


def device_name(platform: Any) -> str:
    """Gowin's platforms have a `part`, and call the device its `family`."""
    return str(platform.family if hasattr(platform, "part") else getattr(platform, "device", None))


def reset_button(platform: Any) -> str | None:
    return "button_pwr" if ("button_pwr", 0) in platform.resources else platform.default_rst


def pin_counts(platform: Any, resource: str) -> dict[str, int]:
    found = platform.resources.get((resource, 0))
    signals = [each for each in (found.ios if found else ()) if hasattr(each, "name")]
    return {signal.name: len(signal.ios[0]) for signal in signals}


def sdram_chip(platform: Any) -> Chip:
    """What the pins tell of the platform's chip."""
    pins = pin_counts(platform, "sdram")
    if pins.get("dq") not in DATA_WIDTHS or pins.get("ba") not in (1, 2) or pins.get("a", 0) < 11:
        return SDRAM_256_MBIT  # `check_pins` refuses it
    return usual_chip(pins["dq"], pins["ba"], pins["a"])


def check_pins(platform: Any, board: Board) -> None:
    """It takes the pins, so `platform` serves for nothing else afterwards."""

    def lacks(what: str, remedy: str) -> InputError:
        return InputError(f"{type(platform).__name__} has no {what}. {remedy}")

    clock = platform.resources.get((platform.default_clk, 0))
    if clock is None or clock.clock is None:
        raise lacks("oscillator on a pin", "Name one with a Clock as the platform's default_clk.")
    if not {"rx", "tx"} <= pin_counts(platform, "uart").keys():
        raise lacks("uart with rx and tx pins", "Give two free pins as rx and tx under [uart].")
    if board.sdram:
        chip, pins = board.sdram.chip, pin_counts(platform, "sdram")
        on_chip = "Remove [sdram] to use block RAM."
        if not board.device.routable:
            raise InputError(f"The SDRAM controller's clocks need an ECP5 or a Gowin. {on_chip}")
        if pins.get("dq") not in DATA_WIDTHS:
            raise lacks("sdram with 16 or 32 data pins", on_chip)
        if pins.get("ba") not in (1, 2) or pins.get("a", 0) < 11:
            raise lacks("sdram with 1 or 2 bank pins and 11 or more address pins", on_chip)
        if pins["a"] < chip.row_bits:
            remedy = f"Set row_bits to {pins['a']} under [sdram.chip]."
            raise lacks(f"sdram with {chip.row_bits} address pins", remedy)
    take_pins(platform, used_resources(platform, board))


def used_resources(platform: Any, board: Board) -> list[str]:
    used = [platform.default_clk, reset_button(platform), board.sdram and "sdram", "uart"]
    return [name for name in used if name]


class Pads(NamedTuple):
    """The pins of one signal; of a differential one, the positive pins."""

    pins: list[str]
    attributes: dict[str, str]
    inverted: bool


def take_pins(platform: Any, resources: Iterable[str]) -> dict[str, Pads]:
    """By `resource`, or by `resource.signal`."""
    try:
        requested = {name: platform.request(name, dir="-") for name in resources}
    except ResourceError as error:
        raise InputError(f"{error}. Give each signal a pin of its own.") from error
    return dict(each for name, port in requested.items() for each in _pads(name, port))


def _pads(name: str, port: Any) -> Iterator[tuple[str, Pads]]:
    if hasattr(port, "invert"):
        pins = (port.p if hasattr(port, "p") else port.io).metadata
        yield name, Pads([pin.name for pin in pins], dict(pins[0].attrs), any(port.invert))
    else:
        for part, inner in vars(port).items():
            yield from _pads(f"{name}.{part}", inner)
