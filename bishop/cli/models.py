"""import, export-nir, train, workload and eval."""

import logging
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING

import bishop
from bishop.api.outputs import expect
from bishop.cli import activity, options
from bishop.cli.options import values
from bishop.cli.output import Output
from bishop_hw.file_kinds import Kind

if TYPE_CHECKING:
    from bishop_sw.models import Model

_ARCH = "such as maxformer_cifar or spikformer_dvs"
_NETWORK = ("heads", "time_steps", "tau", "scale", "mixers", "image_size", "binning")
_FAMILY = ("pooling_stat", "dvs_mode", "stage_heads", "trained_size")
_SIZES = ("width", "depth", "depths", "mlp_ratio", "embeddings", "classes")


def register(commands: options.Commands) -> None:
    _add_import(options.add_command(commands, "import", import_))
    _add_train(options.add_command(commands, "train", train))
    _add_workload(options.add_command(commands, "workload", workload))

    parser = options.add_command(commands, "export-nir", export_nir)
    parser.add_argument("model", type=options.path, metavar="MODEL")
    options.add_output(parser, "FILE.nir", "the NIR file to write")
    parser.add_argument("--step-seconds", type=float, metavar="X", help="(default: 0.0001)")

    parser = options.add_command(commands, "eval", evaluate)
    parser.add_argument("subject", type=options.path, metavar="MODEL_OR_PROGRAM")
    options.add_data(parser, "--data", "labelled samples", split="test", limit="all")
    activity.register(commands)


def _add_import(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "checkpoint",
        type=options.path,
        metavar="CKPT",
        help="from torch.save; safetensors, whole or in shards; or a NIR graph",
    )
    options.add_output(parser, "MODEL", "the model file to write")
    add("--arch", help=f"{_ARCH} (default: told by the keys)")
    add("--by-position", action="store_true", help="pair tensors by order, not by key")
    add("--no-strict", dest="strict", action="store_false", help="leave out unexpected tensors")
    add("--ema", action="store_true", help="take the moving average of the weights")
    add(
        "--check",
        type=options.path,
        metavar="FILE.npz",
        help="compare with your `input` and `logits`",
    )
    add("--entry", metavar="KEY", help="take the weights under this key")

    group = parser.add_argument_group("what the tensors cannot tell (default: the authors' values)")
    _add_network(group)
    _add_inputs(group)

    add = parser.add_argument_group("for NIR, which also needs --time-steps").add_argument
    add(
        "--exporter",
        type=str.lower,
        metavar="LIBRARY",
        help="whose neurons to follow: snntorch, spikingjelly, norse, sinabs or rockpool "
        "(default: nir, the format's own equations)",
    )
    add("--step-seconds", type=float, metavar="X", help="a step's length (default: the exporter's)")
    add("--reset", choices=("hard", "subtract"), help="of the neurons (default: the exporter's)")


def _add_train(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=options.path, nargs="?", metavar="MODEL", help="to fine-tune")
    options.add_data(parser, "--data", "labelled samples", split="train", limit="all")
    options.add_output(parser, "MODEL", "the model file to write; it may be the one to fine-tune")
    parser.set_defaults(replaceable=["model"])

    group = parser.add_argument_group("a new model (default: the authors' values)")
    group.add_argument("--arch", help=f"{_ARCH} (default: the Max-Former for the data)")
    _add_sizes(group)
    _add_network(group)
    _add_inputs(parser.add_argument_group("its input (default: the data's own)"))

    add = parser.add_argument_group("training").add_argument
    add("--epochs", type=int, metavar="N", help="(default: 10)")
    add("--weight-bits", type=int, choices=(4, 8), help="train with weights rounded to this width")
    add("--batch-size", type=int, metavar="N", help="(default: by the size of the data)")
    add("--learning-rate", type=float, metavar="X", help="the peak (default: by the width)")
    add("--weight-decay", type=float, metavar="X")
    add("--label-smoothing", type=float, metavar="X")
    add("--shift", type=int, metavar="PIXELS", help="move samples at random by up to this")
    add("--flip", action=BooleanOptionalAction, help="mirror half of the samples")
    add("--mixup", type=float, metavar="ALPHA", help="blend pairs of samples; try 0.2")
    add("--cutmix", type=float, metavar="ALPHA", help="paste boxes between samples; try 1")
    add("--validation", type=float, metavar="FRACTION_OR_N", help="samples to hold out, by seed")
    add("--firing-floor", type=float, metavar="RATE", help="penalise layers that fire less")
    add("--firing-cost", type=float, metavar="X", help="weight of the firing rate in the loss")
    add("--bsa", type=float, metavar="LAMBDA", help="weight of the active bundles in the loss")
    add("--bsa-bundle", metavar="TOKENSxSTEPS", help="(default: 2x4; 1x1 is the firing rate)")
    add("--seed", type=int, metavar="N", help="(default: 0)")
    add("--device", help="cpu or cuda (default: a GPU if there is one)")


def _add_workload(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--arch", required=True, help=_ARCH)
    options.add_output(parser, "MODEL", "the model file to write")
    add("--firing-rate", type=float, metavar="RATE", help="from 0 to 1 (default: 0.2)")
    add("--data", type=options.path, help="inputs to calibrate on (default: synthetic ones)")
    add("--split", help="train, val or test, if it has splits (default: test)")
    add("--limit", type=int, dest="samples", metavar="N", help="inputs to use (default: 2 to 16)")
    usual = "(default: MODEL.inputs.npz, if they are synthetic)"
    add("--save-inputs", type=options.path, metavar="FILE.npz", help=f"keep the inputs {usual}")
    options.writes(parser, save_inputs=Kind.INPUTS)
    add("--seed", type=int, metavar="N", help="(default: 0)")

    group = parser.add_argument_group("the network (default: the authors' values)")
    _add_sizes(group)
    group.add_argument("--in-channels", type=int, metavar="N")
    _add_network(group)


def _add_sizes(group: options.Options) -> None:
    add = group.add_argument
    add("--width", type=int, metavar="N", help="channels of the last stage")
    add("--depth", type=int, metavar="N", help="blocks in all")
    add("--depths", **values(int, "N"), help="blocks in each stage")
    add("--mlp-ratio", type=float, metavar="X", help="an MLP's inner width over its outer")
    add("--embeddings", **values(str, "NAME"), help="Max-Former's, by stage: orig, max, max+, ...")
    add("--classes", type=int, metavar="N")


def _add_network(group: options.Options) -> None:
    add = group.add_argument
    add("--heads", type=int, metavar="N", help="of attention")
    add("--time-steps", type=int, metavar="N")
    add("--tau", type=float, metavar="X", help="the neurons' time constant")
    add("--scale", type=float, metavar="X", help="of self-attention")
    add("--mixers", **values(str, "NAME"), help="Max-Former's, by stage: identity, dwc3, ssa, ...")
    add("--stage-heads", **values(int, "N"), help="QKFormer's or SpikingResformer's, by stage")
    add("--pooling-stat", metavar="BITS", help="sdt's: which of four max-pools it has, as in 0011")
    add("--dvs-mode", action=BooleanOptionalAction, help="sdt's: max-pools within the attention")
    add("--trained-size", type=int, metavar="N", help="SpikingResformer's (default: the image's)")
    add("--image-size", **values(int, "N"), help="one side, or height and width")
    add("--binning", choices=("count", "time"), help="equal events, or equal time, in each frame")


def _add_inputs(group: options.Options) -> None:
    add = group.add_argument
    kinds = ("image", "events", "features", "sequence")
    add("--kind", choices=kinds, help="features are real N,C,L, and a sequence real N,T,C")
    add("--mean", **values(float, "X"), help="of features, or pixels in 0..1; by channel or not")
    add("--std", **values(float, "X"), help="likewise")
    add("--low", **values(float, "X"), help="the least feature (default: the calibration data's)")
    add("--high", **values(float, "X"), help="the greatest, likewise")
    add("--pixel-bits", type=int, metavar="N", help="that 16- and 32-bit pictures use")
    add("--resize", choices=("crop", "stretch"), help="how pictures of other sizes are fitted")
    add("--short-side", type=int, metavar="N", help="of a picture, before the crop")
    add("--sensor-height", type=int, metavar="N", help="for recordings that do not state it")
    add("--sensor-width", type=int, metavar="N", help="likewise")
    add("--dvs128-axes", choices=("stored", "spikingjelly"), help="of AEDAT 2.0 recordings")
    add("--first-row", choices=("stored", "top", "bottom"), help="the edge of events' row 0")
    add("--class-names", **values(str, "NAME"), help="in the order of the labels")


def import_(args: Namespace, out: Output) -> None:
    """Read a checkpoint or a NIR graph, and write a model file."""
    from bishop_sw.checkpoints import SETTINGS, import_checkpoint
    from bishop_sw.checkpoints.nir import NIR_SETTINGS

    logging.getLogger("bishop_sw").setLevel(logging.WARNING)  # assumptions get a table here
    chosen = options.given(
        args, ("arch", "by_position", "strict", "ema", "entry", "check", *SETTINGS, *NIR_SETTINGS)
    )
    imported = import_checkpoint(args.checkpoint, **chosen)
    _save(imported.model, args.output, out)
    keys = {"missing": imported.missing, "unexpected": imported.unexpected}
    out.record(assumed=imported.assumed, warnings=imported.warnings, **keys)
    if imported.assumed:
        out.say("The tensors cannot tell these settings, so they were assumed:")
        rows = (
            (f"  --{name.replace('_', '-')}", _as_typed(each.value), each.source)
            for name, each in imported.assumed.items()
        )
        out.table(("  option", "value", "from"), rows, text=3)
    if check := imported.check:
        out.record(check=check)
        out.say(f"Checked: the logits of {check.samples} sample(s) are off by {check.error:.2%}.")
    for kind, names in keys.items():
        out.say(f"{kind.capitalize()} keys: {', '.join(names) or 'none'}")


def export_nir(args: Namespace, out: Output) -> None:
    """Write a model as a NIR graph, if NIR can express it."""
    bishop.export_nir(args.model, args.output, **options.given(args, ("step_seconds",)))
    out.record(nir=args.output)
    out.say(f"Wrote {args.output}. The logits are the mean of its output over the steps.")


def train(args: Namespace, out: Output) -> None:
    """Train a new model, or fine-tune one.

    After a kill, the same command resumes from MODEL.checkpoint. For several processes, start it
    as `torchrun --nproc-per-node N -m bishop train ...`.
    """
    checkpoint = Path(f"{args.output}.checkpoint")
    from bishop_sw.checkpoints import SETTINGS
    from bishop_sw.training import Recipe, team

    if not team.leads():
        logging.getLogger("bishop_sw").setLevel(logging.ERROR)
    recipe = [field.name for field in fields(Recipe)]
    names = ("arch", "data", "split", "limit", "device", *_SIZES, *SETTINGS, *recipe)
    training = bishop.train(args.model, checkpoint=checkpoint, **options.given(args, names))
    if not team.leads():
        sys.exit()  # without even an empty JSON object
    _save(training.model, args.output, out)
    checkpoint.unlink(missing_ok=True)
    out.record(samples=training.samples, held_out=training.held_out, history=training.history)
    last = training.history[-1]
    out.say(
        f"Epoch {len(training.history)}, on {training.samples:,} training samples: loss "
        f"{last.loss:.3f}, accuracy {last.accuracy:.2%}, firing rate {last.firing_rate:.1%}, "
        f"active bundles {last.active_bundles:.1%}."
    )
    if training.held_out:
        out.say(f"{last.validation_accuracy:.2%} of {len(training.held_out):,} held-out samples.")


def workload(args: Namespace, out: Output) -> None:
    """Make an untrained benchmark network that fires at a given rate."""
    inputs = args.save_inputs or (None if args.data else Path(f"{args.output}.inputs.npz"))
    if inputs:
        expect((args.output, Kind.MODEL), (inputs, Kind.INPUTS))
    names = (
        "firing_rate",
        "data",
        "split",
        "samples",
        "seed",
        "in_channels",
        *_SIZES,
        *_NETWORK,
        *_FAMILY,
    )
    made = bishop.workload(args.arch, **options.given(args, names))
    _save(made.model, args.output, out)
    if inputs:
        made.save_inputs(inputs)
        out.say(f"Wrote {inputs}: {len(made.inputs)} inputs to compile and run it with.")
    rates = made.firing_rates.values()
    out.record(inputs=inputs, firing_rates=made.firing_rates)
    out.say(f"Its layers fire at {min(rates):.1%} to {max(rates):.1%}. Its labels mean nothing.")


def evaluate(args: Namespace, out: Output) -> None:
    """Measure accuracy: in floats for a model, by the golden model for a program."""
    result = asdict(bishop.evaluate(args.subject, args.data, split=args.split, limit=args.limit))
    source = "golden" if "saturations" in result else "float"
    out.record(source=source, **result)
    out.say(f"{result['accuracy']:.2%} of {result['samples']:,} samples, by the {source} model.")
    if saturations := result.get("saturations"):
        out.table(("layer", "saturated values"), saturations.items())


def _save(model: "Model", path: Path, out: Output) -> None:
    bishop.save_model(model, path)
    out.record(model=path, arch=model.arch, parameters=model.parameters)
    out.record(spec=model.spec, preprocessing=model.preprocessing)
    out.say(f"Wrote {path}: a {model.arch} of {model.parameters:,} parameters.")


def _as_typed(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
