"""E-SpikeFormer: Meta-SpikeFormer's stages, with neurons of five levels and no time axis."""

from dataclasses import replace

from bishop_sw.models.attention import SelfAttention
from bishop_sw.models.blocks import conv_bn
from bishop_sw.models.chain import Chain, Fork, Join, Scale, Step
from bishop_sw.models.classifier import Classifier
from bishop_sw.models.families.metaspikeformer import FiveStages, channel_mixer, stages
from bishop_sw.models.levels import Levels
from bishop_sw.models.spec import Spec
from bishop_sw.models.variant import IMAGENET

_TOP_LEVEL = 4
_VALUES_PER_KEY = 4


def espikeformer(spec: Spec) -> Chain:
    body = stages(spec, lambda: _fire("encode_spike"), _conv_block, _transformer_block)
    return Classifier(spec, body, head_neuron=[_fire("spike"), ("undivided", Scale(_TOP_LEVEL))])


def _fire(name: str) -> tuple[str, Levels]:
    return name, Levels(_TOP_LEVEL)


def _weigh(name: str, inputs: int, outputs: int, kernel: int = 1, groups: int = 1) -> list[Step]:
    return conv_bn((f"{name}.0", f"{name}.1"), inputs, outputs, kernel, groups=groups)


def _separable(width: int, kernel: int) -> Chain:
    inner = 2 * width
    widen = [_fire("spike1"), *_weigh("pwconv1", width, inner)]
    spread = [_fire("spike2"), *_weigh("dwconv", inner, inner, kernel, groups=inner)]
    return Chain([Fork([*widen, *spread, _fire("spike3"), *_weigh("pwconv2", inner, width)])])


def _conv_block(spec: Spec, width: int, hidden: int) -> Chain:
    mixer = channel_mixer(lambda number: _fire(f"spike{number}"), width, hidden)
    return Chain([("Conv", _separable(width, 7)), mixer])


def _transformer_block(spec: Spec, width: int, hidden: int) -> Chain:
    wide = _VALUES_PER_KEY * width
    qkv = [
        [*_weigh(f"{name}_conv", width, outputs), _fire(f"{name}_spike")]
        for name, outputs in (("q", width), ("k", width), ("v", wide))
    ]
    core = Join(qkv, "core", SelfAttention(spec.heads, 2 * (width // spec.heads) ** -0.5))
    attention = [_fire("head_spike"), core, _fire("attn_spike"), *_weigh("proj_conv", wide, width)]
    feed_forward = [
        *(_fire("fc1_spike"), *conv_bn("fc1", width, hidden, 1, bias=True)),
        *(_fire("fc2_spike"), *conv_bn("fc2", hidden, width, 1, bias=True)),
    ]
    residuals = [("attn", Chain([Fork(attention)])), ("mlp", Chain([Fork(feed_forward)]))]
    return Chain([("conv", _separable(width, 3)), *residuals])


_SIZES = (
    (12, 24, 48, 96, 128),
    (16, 32, 64, 128, 192),
    (24, 48, 96, 192, 240),
    (32, 64, 128, 256, 360),
)
VARIANTS = {
    "espikeformer_imagenet": FiveStages(
        espikeformer,
        replace(IMAGENET, short_side=232),
        128,
        sizes=_SIZES,
        time_steps=1,
        inert=("time_steps", "tau", "scale"),
    ),
}
