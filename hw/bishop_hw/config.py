"""The one object that parameterizes the gateware and tells the compiler its limits."""

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, cast

from bishop_hw import numbers
from bishop_hw.errors import InputError
from bishop_hw.toml_files import naming, read_toml, suggestion


def _setting(default: int, low: int, high: int, doc: str, *, any_value: bool = False) -> Any:
    """A setting from `low` to `high`: zero or a power of two, unless `any_value`."""
    limits = {"low": low, "high": high, "doc": doc, "any_value": any_value}
    return field(default=default, metadata=limits)


@dataclass(frozen=True, kw_only=True)
class Config:
    """Sizes of one accelerator. The defaults are the `small` preset."""

    tokens: int = _setting(2, 1, 4, "Tokens in a bundle")
    steps: int = _setting(4, 1, 8, "Time steps in a bundle")
    channels: int = _setting(8, 8, 64, "Features scanned a cycle, and outputs of a tile")
    dense_lanes: int = _setting(4, 0, 16, "Bundles that the dense core takes a cycle; 0 omits it")
    sparse_lanes: int = _setting(4, 0, 16, "Spikes that the sparse core takes a cycle; 0 omits it")
    dsp_rows: int = _setting(0, 0, 32, "Dense rows that add in DSP blocks", any_value=True)
    column_bits: int = _setting(8, 4, 8, "Width of a dense column; 4 is for the dense core alone")
    pass_features: int = _setting(512, 8, 4096, "Features that the cores sum before they drain")
    neuron_channels: int = _setting(2, 1, 16, "Channels that the spike generator takes a cycle")
    attention_keys: int = _setting(2, 0, 16, "Keys that attention takes a cycle; 0 omits it")
    max_keys: int = _setting(1024, 16, 4096, "Most tokens x time chunks in an attention layer")
    max_head_width: int = _setting(128, 4, 256, "Most channels in a head", any_value=True)
    attention_words: int = _setting(2048, 16, 32768, "Spike words in the key store")
    max_tokens: int = _setting(256, 0, 1024, "Tokens that the token selector ranks; 0 omits it")
    sum_bits: int = _setting(32, 20, 36, "Width of a whole sum before scaling", any_value=True)
    weight_kib: int = _setting(32, 1, 1024, "Weight buffer; each core holds a copy", any_value=True)
    spike_kib: int = _setting(32, 1, 1024, "Spike buffer", any_value=True)
    stream_kib: int = _setting(32, 1, 2048, "Buffer for the residual stream", any_value=True)
    scale_channels: int = _setting(512, 16, 8192, "Channels in the buffer of scales and biases")
    partial_words: int = _setting(512, 8, 4096, "Words of partial sums, for split reductions")
    pool_words: int = _setting(0, 0, 4096, "Words of the pooler's row buffer; 0 omits the pooler")
    bus_bits: int = _setting(32, 32, 256, "Width of the memory port")
    memory_kib: int = _setting(1 << 18, 1, 1 << 20, "Memory behind the port", any_value=True)
    memory_latency: int = _setting(30, 1, 250, "Cycles of simulated memory latency", any_value=True)

    def __post_init__(self) -> None:
        for setting in fields(self):
            check_range(setting.name, getattr(self, setting.name), setting.metadata)
        for holds, rule in self._rules():
            if not holds:
                raise InputError(f"Impossible config: {rule}.")

    def _rules(self) -> list[tuple[bool, str]]:
        def at_most(name: str, limit: int, meaning: str) -> tuple[bool, str]:
            value = getattr(self, name)
            return (
                value <= limit,
                f"{name} is {value}, above {meaning} ({limit}). Lower it, or raise that limit",
            )

        def at_least(name: str, limit: int, meaning: str) -> tuple[bool, str]:
            value = getattr(self, name)
            return value >= limit, f"{name} is {value}, too few for {meaning}. Raise it to {limit}"

        kib_per_word = 1024 * 8
        return [
            (
                bool(self.dense_lanes or self.sparse_lanes),
                "dense_lanes and sparse_lanes are both 0. Keep at least one core",
            ),
            at_most("dense_lanes", self.channels, "channels"),
            at_most("sparse_lanes", self.channels, "channels"),
            at_most("dsp_rows", self.rows, "tokens x steps"),
            at_most("neuron_channels", self.channels // 4, "a quarter of channels"),
            at_most("bus_bits", self.spike_word_bits, "channels x steps"),
            at_most("bus_bits", 4 * self.channels, "4 x channels"),
            at_most("bus_bits", self.stream_word_bits, "16 x neuron_channels x steps"),
            at_most("bus_bits", 64 * self.neuron_channels, "64 x neuron_channels"),
            at_most("spike_kib", (self.spike_word_bits << 16) // kib_per_word, "65,536 words"),
            at_most("stream_kib", (self.stream_word_bits << 16) // kib_per_word, "65,536 words"),
            at_most("attention_keys", self.max_keys // 2, "half of max_keys"),
            (self.max_tokens != 1, "max_tokens is 1, which leaves no choice. Set it to 0 or 2"),
            at_least("sum_bits", max(self.core_bits, self.attention_bits), "one pass"),
            at_least("pass_features", 2 * self.channels, "two spike words"),
            at_least("max_head_width", self.channels, "one spike word"),
            at_least("attention_words", 2 * self.attention_keys, "two words in each bank"),
            at_least("scale_channels", 4 * self.channels, "four channel groups"),
            at_least("partial_words", self.tokens * self.beats, "one tile"),
            at_least("weight_kib", -(-(self.channels**2) // 512), "two weight blocks"),
        ]

    @property
    def rows(self) -> int:
        """Rows of a tile: one for each token and step of a bundle."""
        return self.tokens * self.steps

    @property
    def tile_groups(self) -> int:
        """Most groups of outputs in a tile. The sparse core could not keep up with a second."""
        return 2 if self.column_bits == numbers.NIBBLE_BITS and not self.sparse_lanes else 1

    @property
    def pool_slots(self) -> int:
        """Beats of a token, over all its chunks and a tile's groups, that the pooler can hold."""
        return max(self.pool_words // 16, self.tile_groups * self.beats)

    @property
    def beats(self) -> int:
        """Cycles in which the spike generator takes one token of a tile."""
        return self.channels // self.neuron_channels

    @property
    def neuron_lanes(self) -> int:
        return self.neuron_channels * self.steps

    @property
    def adds_per_cycle(self) -> int:
        """Peak adds of the dense and sparse cores together, with 8-bit weights."""
        return (self.dense_lanes * self.rows + self.sparse_lanes) * self.channels

    @property
    def core_bits(self) -> int:
        """Width that holds any sum of `pass_features` 8-bit weights."""
        return 8 + (self.pass_features - 1).bit_length()

    @property
    def score_bits(self) -> int:
        return self.max_head_width.bit_length()

    @property
    def attention_bits(self) -> int:
        """Width that holds any sum of scores, with a sign bit."""
        keys_by_width = self.max_keys * self.max_head_width
        return min(keys_by_width, self.attention_words * self.channels).bit_length() + 1

    @property
    def pass_words(self) -> int:
        return self.pass_features // self.channels

    @property
    def spike_word_bits(self) -> int:
        return self.channels * self.steps

    @property
    def stream_word_bits(self) -> int:
        return 16 * self.neuron_channels * self.steps

    @property
    def spike_words(self) -> int:
        return self.spike_kib * 8192 // self.spike_word_bits

    @property
    def stream_words(self) -> int:
        return self.stream_kib * 8192 // self.stream_word_bits

    @property
    def weight_blocks(self) -> int:
        """Blocks of `channels` x `channels` weights in the weight buffer."""
        return self.weight_kib * 1024 // self.channels**2

    @property
    def scale_words(self) -> int:
        return self.scale_channels // self.neuron_channels

    @property
    def bus_bytes(self) -> int:
        return self.bus_bits // 8

    @property
    def fingerprint(self) -> int:
        """32 bits that identify the gateware; a bitstream reports them to the driver."""
        sizes = {name: value for name, value in self.to_dict().items() if "memory" not in name}
        return zlib.crc32(json.dumps(sizes, sort_keys=True).encode())

    def to_dict(self) -> dict[str, int]:
        return asdict(self)

    def with_settings(self, settings: Mapping[str, object]) -> "Config":
        """A copy with some settings changed. Values may be text, as typed after `--set`."""
        known = list(self.to_dict())
        changes: dict[str, Any] = {}
        for name, value in settings.items():
            if name not in known:
                raise InputError(f"Unknown setting {name!r}. {suggestion(name, known)}")
            typed = isinstance(value, str) and value.strip().isdecimal() and len(value) < 20
            changes[name] = int(str(value)) if typed else value
        return replace(self, **changes)

    @staticmethod
    def load(name_or_path: str | Path) -> "Config":
        """A preset by name, or a TOML file of settings over its `preset` (default `small`)."""
        if name_or_path in PRESETS:
            return PRESETS[str(name_or_path)]
        path = Path(os.path.expanduser(name_or_path))  # noqa: PTH111 (this one never raises)
        if not os.path.isfile(path):  # noqa: PTH113 (unlike Path's, it takes any name)
            raise InputError(
                f"Unknown config {str(path)!r}. Give a TOML file or one of: {', '.join(PRESETS)}."
            )
        table = read_toml(path)
        with naming(path):
            return Config.from_table(table)

    @staticmethod
    def from_table(table: Mapping[str, object]) -> "Config":
        """Settings over the `preset` among them, by default `small`."""
        settings = dict(table)
        preset = str(settings.pop("preset", "small"))
        if preset not in PRESETS:
            raise InputError(f"unknown preset {preset!r}. Use: {', '.join(PRESETS)}.")
        return PRESETS[preset].with_settings(settings)


def check_range(name: str, value: object, limits: Mapping[str, Any]) -> None:
    low, high = limits["low"], limits["high"]
    in_range = type(value) is int and low <= value <= high
    if in_range and (limits["any_value"] or cast(int, value).bit_count() <= 1):
        return
    kind = "a whole number" if limits["any_value"] else "a power of two"
    allowed = f"{kind} from {low} to {high}" if low else f"0, or {kind} up to {high}"
    raise InputError(f"Impossible config: {name} is {value!r}. Set it to {allowed}.")


PRESETS: dict[str, Config] = {
    "small": Config(),
    "large": Config(
        channels=32,
        dense_lanes=8,
        sparse_lanes=16,
        dsp_rows=8,
        pass_features=2048,
        neuron_channels=4,
        attention_keys=4,
        max_head_width=96,
        attention_words=1024,
        weight_kib=256,
        spike_kib=128,
        stream_kib=192,
        scale_channels=2048,
        pool_words=512,
        bus_bits=128,
    ),
    "fast": Config(
        channels=32,
        dense_lanes=16,
        sparse_lanes=0,
        dsp_rows=6,
        column_bits=4,
        pass_features=1024,
        neuron_channels=8,
        attention_keys=4,
        max_head_width=96,
        attention_words=1024,
        sum_bits=30,
        weight_kib=256,
        spike_kib=128,
        stream_kib=192,
        scale_channels=2048,
        pool_words=512,
        bus_bits=128,
    ),
    "demo": Config(
        dense_lanes=2,
        pass_features=256,
        attention_keys=1,
        max_keys=64,
        max_head_width=32,
        attention_words=512,
        max_tokens=0,
        sum_bits=26,
        weight_kib=16,
        spike_kib=12,  # so that it fits an ECP5 25F with the SDRAM controller
        stream_kib=16,
        pool_words=128,
        memory_kib=192,
        memory_latency=3,
    ),
}
