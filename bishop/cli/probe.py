"""probe."""

from argparse import Namespace

import bishop
from bishop.cli import options
from bishop.cli.output import Output


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "probe", probe)
    add = parser.add_argument
    add("model", type=options.path, nargs="?", metavar="MODEL", help="leave out if DATA is tokens")
    meaning = "labelled inputs; without a model, an .npz of `tokens` and `y`"
    splits, limit = "train, and test to test on", "10000 of each split; all tokens"
    options.add_data(parser, "--data", meaning, split=splits, limit=limit)
    add(
        "--test", type=options.path, metavar="DATA", help="(default: DATA's test split, or a fifth)"
    )
    options.add_output(parser, "DIR", "folder for the results, the picture and the cached tokens")
    add("--block", help="probe the tokens that enter this block, for `prune --probe`")
    add("--route", type=int, metavar="K", help="tokens in a route (default: 20, or half of them)")
    add("--no-controls", dest="controls", action="store_false", help="train the probe alone")
    add("--epochs", type=int, metavar="N", help="(default: 25, or more on few samples)")
    add("--learning-rate", type=float, metavar="RATE", help="(default: 0.01)")
    add("--seed", type=int, help="(default: 0)")
    add("--device", help="that computes the tokens (default: cuda if there is one)")


def probe(args: Namespace, out: Output) -> None:
    """Learn a route through a frozen model's tokens with SSMProbe, and measure it."""
    from bishop_sw.methods.probe import folder

    names = "data test block route controls epochs learning_rate seed split limit device"
    found = bishop.probe(args.model, out=args.output, **options.given(args, names.split()))
    picture = args.output / folder.PICTURE
    out.record(**folder.figures(found), picture=picture)

    out.say(f"Trained on {found.samples:,} samples, and tested on {found.test_samples:,}.\n")
    accuracies = {"SSMProbe": found.accuracy} | found.controls
    out.table(("pooling", "accuracy"), ((name, f"{each:.2%}") for name, each in accuracies.items()))
    out.say()
    audits = {"SSMProbe": found, "Uncert": found.uncert}
    out.table(
        (
            "best {} of {}x{} tokens".format(found.routes.shape[1], *found.grid),
            "ERSI",
            "compactness",
        ),
        ((name, f"{a.ersi:z.3f}", f"{a.compactness:.3f}") for name, a in audits.items() if a),
    )
    out.say(f"\nWrote {args.output}. {picture} shows routes.")
