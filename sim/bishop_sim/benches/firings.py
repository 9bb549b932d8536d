"""Cases for the bench of the spike generator. torch gives every result, on whole tensors."""

from dataclasses import replace
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bishop_hw import isa, numbers
from bishop_hw.config import Config
from bishop_hw.isa import Fold
from bishop_sim.benches.cases import Firing
from bishop_sw.graph.nodes import Pair

_ON = isa.TilePath(enable=True)
_LEAKY = isa.Neurons(decay=52_000, threshold=9000, reset=-700)
_TOP = (1 << numbers.MEMBRANE_BITS - 1) - 1


def edge_firings(config: Config) -> dict[str, Firing]:
    """Each way to join passes and to fire, and the pairs and pools that the config has."""
    random = torch.Generator().manual_seed(0)

    def firing(
        size: Pair = (2, config.tokens + 1),
        *,
        planes: int = 1,
        parts: int = 1,
        chunks: int = 1,
        groups: int = 1,
        shift: int | None = None,
        **settings: Any,
    ) -> Firing:
        """Unless `shift` is given, the scales suit the sums."""
        usual = isa.Drain(tokens=config.tokens, stream=_ON, spikes=_ON, neurons=_LEAKY)
        drain = replace(usual, **settings)
        channels, top = groups * config.channels, 1 << config.core_bits - 1
        shape = (planes, parts, chunks * config.steps, channels, *size)
        passes = torch.randint(-top, top, shape, generator=random)
        sums = _joined(passes, drain, config.steps)

        gain = 12_000 / float(sums.double().square().mean().sqrt())
        fitting = [bits for bits in numbers.SHIFTS if 2 * gain * 2**bits < 1 << 16]
        shifts = torch.tensor([shift] if shift else fitting[-2:]).repeat(channels)[:channels]
        multipliers = (0.5 + torch.rand(channels, generator=random)) * gain * 2.0**shifts
        biases = torch.randint(-9000, 9000, (channels,), generator=random)
        if shift:
            multipliers = 2 ** (16 * torch.rand(channels, generator=random))
            biases[:2] = torch.tensor([-_TOP - 1, _TOP])
        scales = torch.stack([multipliers.long().clamp(min=1), shifts, biases])
        return fired(passes, scales, drain, config, random)

    one_by_one: Any = {"tokens": 1, "one_token": True}
    cases = {
        "ragged": firing(parts=2, groups=2, residual=_ON),
        "strided": firing(one_token=True, stream=isa.TilePath()),
        "values_alone": firing(chunks=2, spikes=isa.TilePath(), **one_by_one),
        "waits_for_membranes": firing(chunks=3, **one_by_one),
        "waits_less": firing(chunks=3, neurons=replace(_LEAKY, subtractive=True, reset=-9000)),
        "memoryless": firing(
            chunks=3, neurons=isa.Neurons(threshold=1, memoryless=True), **one_by_one
        ),
        "continued": firing(
            (1, config.tokens), chunks=3, residual=_ON, neurons=replace(_LEAKY, continued=True)
        ),
        "one_step": firing(chunks=2, one_step=True, residual=_ON),
        "one_step_of_a_sum": firing(parts=2, fold=Fold.SUM, one_step=True, residual=_ON),
        "one_bit": firing(neurons=isa.Neurons(threshold=1, memoryless=True, one_bit=True, bit=9)),
        "saturates": firing(
            chunks=3,
            shift=numbers.SHIFTS[0],
            residual=_ON,
            neurons=isa.Neurons(decay=1 << numbers.DECAY_BITS, threshold=_TOP, reset=-_TOP - 1),
        ),
        "signed_planes": firing(planes=3, parts=2, signed=True),
        "byte_planes": firing(planes=2, parts=2, chunks=2, byte_planes=True),
        "suspended": firing(planes=2, parts=2, byte_planes=True, suspend=True),
        "fold_sum": firing(parts=2, fold=Fold.SUM),
        "fold_bits": firing(planes=2, fold=Fold.BITS),
        "maximum": firing(parts=4, groups=2, maximum=True, shared_scale=True, **one_by_one),
    }
    pairs: Any = {"paired": True, "groups": 2} if config.tile_groups > 1 else {}
    if pairs:
        cases["paired"] = firing(paired=True, groups=4, chunks=2, residual=_ON)
        cases["paired_suspended"] = firing(planes=2, signed=True, suspend=True, **pairs)
    if not config.pool_words:
        return cases

    for kind, side, size in product(("values", "spikes"), (2, 3), ((4, 5), (3, 4))):
        pool = isa.MaxPool(enable=True, of_spikes=kind == "spikes", overlap=side == 3)
        name = f"pool_{kind}_{side}_of_{size[0]}x{size[1]}"
        cases[name] = firing(size, pool=pool, residual=_ON)
        if side == 3:
            leads = replace(pool, lead_row=size[0] == 3, lead_column=True)
            cases[f"{name}_led"] = firing(size, pool=leads, chunks=2, **one_by_one)
    for kind in "values", "spikes":
        pool = isa.MaxPool(enable=True, of_spikes=kind == "spikes", overlap=True)
        cases[f"pool_{kind}_of_1x1"] = firing((1, 1), pool=pool, groups=2)
        leads = replace(pool, lead_row=True, lead_column=kind == "spikes")
        cases[f"pool_{kind}_deep"] = firing((4, 3), pool=leads, chunks=2, residual=_ON, **pairs)
    return cases


def fired(
    passes: Tensor, scales: Tensor, drain: isa.Drain, config: Config, random: torch.Generator
) -> Firing:
    """What the generator makes of `passes`. `random` gives the residual."""
    used = scales
    if drain.shared_scale:
        used = scales[:, : config.channels].repeat(1, scales.shape[1] // config.channels)
    multiplier, shift, bias = used[:, :, None, None]
    sums = _joined(passes, drain, config.steps)
    scaled = _clamped(sums * multiplier // 2**shift + bias, numbers.STREAM_BITS)
    if drain.one_step:
        scaled *= _final_step(config.steps).repeat(len(scaled) // config.steps, 1, 1, 1)
    scaled = scaled if drain.pool.of_spikes else _pooled(scaled, drain.pool)
    residual = torch.randint(-20_000, 10_000, scaled.shape, generator=random)
    values = _clamped(scaled + residual * drain.residual.enable, numbers.STREAM_BITS)
    steps = len(values) - config.steps + int(_final_step(config.steps).argmax()) + 1
    unpooled = _spikes(values[:steps], drain.neurons)
    spikes = _pooled(unpooled, drain.pool) if drain.pool.of_spikes else unpooled
    tensors = {"passes": passes, "scales": scales, "residual": residual, "values": values}
    tensors |= {"fired": unpooled, "spikes": spikes}
    return Firing(**{name: tensor.numpy() for name, tensor in tensors.items()}, drain=drain)


def _final_step(steps: int) -> Tensor:
    """One at the step of a chunk with which time ends: the last but one, if there are two."""
    return (torch.arange(steps) == max(steps - 2, 0)).long().view(-1, 1, 1, 1)


def _joined(passes: Tensor, drain: isa.Drain, steps: int) -> Tensor:
    if drain.maximum:
        return passes.amax((0, 1))
    planes, base = passes.sum(1), 256 if drain.byte_planes else 2
    if drain.fold != Fold.NONE:
        by_bits = drain.fold == Fold.BITS
        worth = (2 if by_bits else 1) ** torch.arange(steps).view(-1, 1, 1, 1)
        worth = _final_step(steps).roll(-1, 0) if drain.one_step else worth
        folded = (planes.unflatten(1, (-1, steps)) * worth).sum(2)
        planes, base = folded.repeat_interleave(steps, 1), 2**steps if by_bits else base
    worth = base ** torch.arange(len(planes)).flip(0)
    worth[0] *= -1 if drain.signed else 1
    return (planes * worth.view(-1, 1, 1, 1, 1)).sum(0)


def _pooled(tensor: Tensor, pool: isa.MaxPool) -> Tensor:
    if not pool.enable:
        return tensor
    above, left = (int(pool.overlap and not lead) for lead in (pool.lead_row, pool.lead_column))
    padded = functional.pad(tensor.double(), (left, 1, above, 1), value=-torch.inf)
    return functional.max_pool2d(padded, 3 if pool.overlap else 2, 2).long()


def _spikes(values: Tensor, neurons: isa.Neurons) -> Tensor:
    carry, spikes = torch.zeros_like(values[0]), []
    for value in values >> neurons.bit & 1 if neurons.one_bit else values:
        membrane = _clamped(carry + value, numbers.MEMBRANE_BITS)
        spikes.append(membrane >= neurons.threshold)
        leak = membrane * neurons.decay // 2**numbers.DECAY_BITS
        carry = torch.where(spikes[-1], leak * neurons.subtractive + neurons.reset, leak)
    return torch.stack(spikes).long()


def _clamped(tensor: Tensor, bits: int) -> Tensor:
    return tensor.clamp(-(1 << bits - 1), (1 << bits - 1) - 1)
