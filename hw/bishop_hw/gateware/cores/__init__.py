"""The dense and sparse cores, and how to put cores of one's own in the built-in ones' place."""

from collections.abc import Mapping
from typing import Any, ClassVar

from bishop_hw import numbers
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_hw.gateware.attention.core import AttentionCore
from bishop_hw.gateware.cores.dense import DenseCore
from bishop_hw.gateware.cores.sparse import SparseCore

CoreClass = type[DenseCore | SparseCore | AttentionCore]

BUILT_IN: dict[str, CoreClass] = {
    "dense": DenseCore,
    "sparse": SparseCore,
    "attention": AttentionCore,
}
SIZED_BY = {"dense": "dense_lanes", "sparse": "sparse_lanes", "attention": "attention_keys"}


class _ConfigWithCores(Config):
    """The cores belong to the class, so that copies keep them and files of settings do not."""

    cores: ClassVar[Mapping[str, CoreClass]]


def with_cores(config: Config, *cores: CoreClass) -> Config:
    """A config whose gateware has each of `cores` in the place of the core that it derives from.

    A dense core of one's own takes whole bytes of weights, so that config has 8-bit columns.
    """
    chosen = dict(own_cores(config))
    for core in cores:
        name = _place_of(core)
        if not getattr(config, SIZED_BY[name]):
            raise InputError(f"This config omits the {name} core. Set {SIZED_BY[name]} above 0.")
        chosen[name] = core
    kind: type[Config] = type("ConfigWithCores", (_ConfigWithCores,), {"cores": chosen})
    columns = {"column_bits": numbers.WEIGHT_BITS} if "dense" in chosen else {}
    return kind(**config.to_dict() | columns)


def own_cores(config: Config) -> Mapping[str, CoreClass]:
    return config.cores if isinstance(config, _ConfigWithCores) else {}


def build_core(name: str, config: Config) -> Any:
    return own_cores(config).get(name, BUILT_IN[name])(config)


def _place_of(core: object) -> str:
    for name, built_in in BUILT_IN.items():
        if isinstance(core, type) and issubclass(core, built_in):
            return name
    bases = ", ".join(each.__name__ for each in BUILT_IN.values())
    raise InputError(f"{core!r} is not a core. Give a subclass of one of: {bases}.")
