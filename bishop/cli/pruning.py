"""prune, and the options that it shares with compile."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import bishop
from bishop.cli import options
from bishop.cli.output import Output
from bishop_hw.errors import InputError

if TYPE_CHECKING:
    from bishop_sw.methods.pruning.search import Search
    from bishop_sw.models.pruning import Pruning


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "prune", prune)
    parser.add_argument("model", type=options.path, metavar="MODEL")
    options.add_output(parser, "MODEL", "the model file to write")
    add = add_settings(parser).add_argument
    add("--fate", help="of a pruned token: skip to the head (default), drop or merge")
    add("--ranking", help="uncert (default), probe, or a control: mean, deviation, rate or random")
    meaning = "rank by the score of `bishop probe --block`; may be repeated"
    add("--probe", type=options.path, action="append", metavar="DIR", help=meaning)
    add("--seed", type=int, help="of the random ranking")

    add = parser.add_argument_group("choosing the settings on data").add_argument
    add("--budget", type=float, metavar="POINTS", help="search, losing at most this much accuracy")
    add("--only", metavar="METHOD", help="search ecp or uncert alone")
    add("--evaluations", type=int, metavar="N", help="the search's limit (default: 25 a setting)")
    add("--drop-rows", type=float, metavar="SHARE", help="set ECP to drop this share of the rows")
    add("--data", type=options.path, metavar="DATA", help="validation data")
    add("--split", help="train, val or test (default: val; train for --drop-rows alone)")
    add("--limit", type=int, metavar="N", help="samples (default: 5000; 256 for --drop-rows alone)")
    add("--device", help="such as cuda (default: cpu)")


def add_settings(parser: argparse.ArgumentParser) -> options.Options:
    group = parser.add_argument_group("pruning", "Each option replaces the model's own setting.")
    group.add_argument(
        "--ecp",
        type=_by_path(_whole_numbers, "THETA, Q,K or LAYER=Q,K in whole numbers"),
        action="append",
        metavar="[LAYER=]THETA",
        help="ECP's threshold, or Q,K for two; 1 loses nothing; may be repeated",
    )
    group.add_argument(
        "--ecp-bundle", type=_bundle, metavar="TOKENS,STEPS", help="powers of two (default: 2,4)"
    )
    group.add_argument(
        "--keep",
        type=_by_path(float, "RATIO or BLOCK=RATIO"),
        action="append",
        metavar="[BLOCK=]RATIO",
        help="the share of tokens that a block keeps, by default the last; may be repeated",
    )
    return group


def settings(args: argparse.Namespace) -> dict[str, Any]:
    """Those of `add_settings` that were typed."""
    chosen = options.given(args, ["ecp_bundle"])
    for name, pairs in options.given(args, ["ecp", "keep"]).items():
        chosen[name] = dict(pairs)
        if len(chosen[name]) < len(pairs):
            raise InputError(f"--{name} is given twice for the same layers. Leave one out.")
    return chosen


def prune(args: argparse.Namespace, out: Output) -> None:
    """Store ECP thresholds and keep ratios in a model, or search for them."""
    names = "fate ranking probe seed budget only evaluations drop_rows data split limit device"
    chosen = settings(args) | options.given(args, names.split())
    result = bishop.prune(args.model, **chosen)
    bishop.save_model(result.model, args.output)
    out.record(model=args.output, pruning=result.model.pruning.to_dict())
    show(result.model.pruning, out)
    if result.search:
        _show_search(result.search, out)
    out.say(f"Wrote {args.output}.")


def show(pruning: "Pruning", out: Output) -> None:
    tokens, steps = pruning.bundle
    for layer, (query, key) in pruning.ecp.items():
        out.say(f"{layer}: ECP at {query} for Q, {key} for K; {tokens} tokens x {steps} steps.")
    for block, ratio in pruning.keep.items():
        out.say(f"{block}: keeps {ratio:g} of its tokens by {pruning.ranking}; {pruning.fate}.")


def _show_search(found: "Search", out: Output) -> None:
    start, best = found.start, found.best
    out.record(
        samples=found.samples,
        evaluations=found.evaluations,
        accuracy_before=start.accuracy,
        accuracy=best.accuracy,
        estimated_work_before=start.work,
        estimated_work=best.work,
    )
    out.say(
        f"After {found.evaluations} evaluations on {found.samples:,} samples, float accuracy goes "
        f"from {start.accuracy:.2%} to {best.accuracy:.2%}, and the estimated additions of a "
        f"sample from {start.work:,.0f} to {best.work:,.0f}."
    )


def _whole_numbers(text: str) -> int | tuple[int, ...]:
    return tuple(map(int, text.split(","))) if "," in text else int(text)


def _bundle(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.replace("x", ",").split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not TOKENS,STEPS") from None


def _by_path(convert: Callable[[str], Any], form: str) -> Callable[[str], tuple[str, Any]]:
    def parse(text: str) -> tuple[str, Any]:
        path, _, value = text.rpartition("=")
        try:
            return path.strip(), convert(value)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not {form}") from None

    return parse
