"""robustify."""

from argparse import Namespace

import bishop
from bishop.cli import options
from bishop.cli.output import Output


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "robustify", robustify)
    add = parser.add_argument
    add("model", type=options.path, metavar="MODEL", help="a model of events, or its checkpoint")
    add("--data", type=options.path, metavar="DATA", required=True, help="labelled recordings")
    options.add_output(parser, "MODEL", "the model file to write")
    add("--layers", **options.values(str, "PATH"), help="neurons to read (default: two late ones)")
    add("--weight-bits", type=int, choices=(4, 8), help="(default: as trained, or else 8)")
    add("--epochs", type=int, metavar="N", help="the adapter's (default: 160); half for the head")
    add("--controls", action="store_true", help="also fit LoRA, an MLP and three other heads")
    add("--seed", type=int, help="of the corruptions, the held-out samples and the training")

    meaning = "A split that the data lacks is a fifth of its training samples, held out."
    add = parser.add_argument_group("splits", meaning).add_argument
    add("--val-data", type=options.path, metavar="DATA", help="chooses the epochs and the scale")
    add("--test-data", type=options.path, metavar="DATA", help="serves for the report alone")
    add("--validation", type=float, metavar="X", help="the share or count to hold out, as in train")
    add("--limit", type=int, metavar="N", help="samples to use of each split (default: all)")


def robustify(args: Namespace, out: Output) -> None:
    """Make an event model robust to dropped frames, jitter and speed, with PAFS."""
    names = "data val_data test_data validation limit layers weight_bits epochs controls seed"
    result = bishop.robustify(args.model, **options.given(args, names.split()))
    bishop.save_model(result.model, args.output)

    assert result.model.pafs
    methods = {"backbone": result.backbone, "adapter": result.adapter, "pafs": result.pafs}
    out.record(model=args.output, source="golden", layers=result.model.pafs.head.layers)
    out.record(**methods, controls=result.controls, samples=result.samples)
    rows = [
        [
            name,
            *(f"{x:.2%}" for x in (each.clean, each.mean, each.worst, *each.corruptions.values())),
            *(each.parameters, each.scale),
        ]
        for name, each in (methods | result.controls).items()
    ]
    accuracies = ("clean", "mean", "worst", *result.pafs.corruptions)
    out.table(("method", *accuracies, "parameters", "scale"), rows)
    out.say(f"Accuracy on {result.samples['test']:,} test samples, by the golden model.")
    out.say(f"PAFS reads {' and '.join(result.model.pafs.head.layers)}.")
    if not result.pafs.scale:
        out.say("The correction did not help in validation, so the adapter answers alone.")
    share = result.pafs.parameters / result.model.parameters
    out.say(f"Wrote {args.output}, with {share:.2%} more parameters.")
