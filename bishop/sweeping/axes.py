"""What a sweep can vary: a config's settings, and the compiler's options."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from bishop_hw.config import Config, check_range
from bishop_hw.errors import InputError
from bishop_hw.toml_files import Number, checked, listed, naming, suggestion

AUTO = "auto"
"""As the value of an option, it leaves the choice to the model or the compiler."""
QUANTIZER_OPTIONS = ("weight_bits", "ecp", "ecp_bundle", "keep")
OPTIONS = ("threshold", "batch", *QUANTIZER_OPTIONS)
_LIMITS = {setting.name: setting.metadata for setting in fields(Config)}
NAMES = (*_LIMITS, *OPTIONS)

Values = dict[str, Any]


@dataclass(frozen=True)
class Axis:
    """`key` is its path in the file. Each of its `positions` sets one name, or several together."""

    key: str
    positions: list[Values]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for position in self.positions for name in position))


def read_axes(table: Mapping[str, Any], key: str) -> list[Axis]:
    return [_axis(name, given, f"{key}.{name}") for name, given in table.items()]


def read_values(table: Mapping[str, Any], key: str, known: Iterable[str] = NAMES) -> Values:
    for name, value in table.items():
        if name not in known:
            raise InputError(f"Unknown key {f'{key}.{name}'!r}. {suggestion(name, known)}")
        _check(name, value, f"{key}.{name}")
    return dict(table)


def expect_no_overlap(axes: Iterable[Axis]) -> None:
    """One would silently replace the other, under a label that says otherwise."""
    owners: dict[str, str] = {}
    for axis in axes:
        for name in axis.names:
            if owners.setdefault(name, axis.key) != axis.key:
                raise InputError(f"{owners[name]!r} and {axis.key!r} both set {name}. Remove one.")


def describe(values: Values) -> list[str]:
    return [f"{name}={value}".replace(" ", "") for name, value in values.items()]


def _axis(name: str, given: Any, key: str) -> Axis:
    values = listed(given)
    if not values:
        raise InputError(f"{key!r} is empty. Give at least one value.")
    if name in NAMES:
        for value in values:
            _check(name, value, key)
        positions = [{name: value} for value in values]
    elif all(isinstance(value, dict) for value in values):
        positions = [read_values(value, f"{key}[{n}]") for n, value in enumerate(values)]
    else:
        raise InputError(f"Unknown key {key!r}. {suggestion(name, NAMES)}")
    return Axis(key, list({repr(each): each for each in positions}.values()))


def _check(name: str, value: Any, key: str) -> None:
    """A value alone. Whether it goes with the others is a matter for each point."""
    if name in _LIMITS:
        with naming(repr(key)):
            check_range(name, value, _LIMITS[name])
    elif value != AUTO:
        _check_option(name, value, key)


def _check_option(name: str, value: Any, key: str) -> None:
    from bishop_sw.compiler.limits import WEIGHT_WIDTHS
    from bishop_sw.compiler.link import check_batch
    from bishop_sw.models.pruning import Pruning

    if name not in ("ecp", "ecp_bundle"):
        checked(value, int if name in ("batch", "weight_bits") else Number, key)
    with naming(repr(key)):
        match name:
            case "threshold" if value < 0:
                raise InputError(f'It is {value}. Give 0 or more spikes, or "{AUTO}".')
            case "weight_bits" if value not in WEIGHT_WIDTHS:
                raise InputError(f"It is {value}. Give 4 or 8.")
            case "batch":
                check_batch(value)
            case "ecp":
                Pruning(ecp={"each layer": value})
            case "ecp_bundle" if isinstance(value, int):
                raise InputError("A bundle is a pair in brackets of its own, as in [[2, 4]].")
            case "ecp_bundle":
                Pruning(bundle=value)
            case "keep":
                Pruning(keep={"the last block": value})
