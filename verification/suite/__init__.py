"""The fixed regression that coverage measures and mutation judges."""

from collections.abc import Sequence
from functools import partial

from bishop_fpga.flow.area import unit_of
from bishop_hw.config import Config
from verification.configs import PAIRING, TINY
from verification.suite import directed, faults
from verification.suite.common import Check, compiled
from verification.suite.networks import CASES, check_network

__all__ = ["CASES", "CONFIGS", "checks", "compiled", "is_subject"]

CONFIGS = {"tiny": TINY, "pairing": PAIRING}
_OTHER_IN_PAIRING = ("dense", "generator", "stream_buffer")


def checks(config: Config) -> dict[str, Check]:
    """Those for one of the CONFIGS, by name."""
    networks = {
        f"network {number} ({' '.join(case.blocks)})": partial(check_network, case, config)
        for number, case in enumerate(CASES[config])
    }
    others = (*directed.CHECKS, *faults.CHECKS) if config == TINY else ()
    return {**{check.__name__: check for check in others}, **networks}


def is_subject(config: Config, instances: Sequence[str]) -> bool:
    """Whether a module is one that the checks of `config` are there for."""
    return config == TINY or unit_of(instances) in _OTHER_IN_PAIRING
