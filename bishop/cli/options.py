"""Options that several commands share."""

import argparse
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeAlias

from bishop.api.outputs import FOLDER, Written, guard
from bishop.cli.output import Output
from bishop_hw.file_kinds import Kind

Commands: TypeAlias = "argparse._SubParsersAction[Any]"
Options: TypeAlias = "argparse._ActionsContainer"

_WRITTEN: dict[str, Written] = {
    "MODEL": Kind.MODEL,
    "FILE.nir": Kind.NIR,
    "PROGRAM": Kind.PROGRAM,
    "DIR": FOLDER,
}
_NAMES_OR_PATHS = ("board", "config")
UNITS = (
    "accelerator (default), axi (the IP core), dense, sparse, attention, stratifier, selector, "
    "scanner, generator"
)
NAME = "the top module is bishop_NAME, so that several cores can share a design"


def add_command(
    commands: Commands, name: str, function: Callable[[argparse.Namespace, Output], None]
) -> argparse.ArgumentParser:
    """The function's docstring is the command's help."""
    text = function.__doc__ or ""
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=text.partition("\n")[0], description=text, allow_abbrev=False
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(command=function, outputs={}, replaceable=[])
    return parser


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser() if text.startswith("~/") else Path(text)


def add_output(parser: Options, kind: str, meaning: str) -> None:
    parser.add_argument("-o", "--output", type=path, metavar=kind, required=True, help=meaning)
    writes(parser, output=_WRITTEN[kind])


def writes(parser: Options, **outputs: Written) -> None:
    """Names the options that are outputs. Every other path is an input."""
    parser.set_defaults(outputs=parser.get_default("outputs") | outputs)


def guarding(args: argparse.Namespace) -> AbstractContextManager[None]:
    paths = {
        name: value
        for name, value in vars(args).items()
        if name not in args.replaceable and (name in _NAMES_OR_PATHS or not isinstance(value, str))
    }
    return guard(paths, args.outputs)


def add_data(
    parser: Options, flag: str, meaning: str, *, split: str, limit: str, required: bool = True
) -> None:
    how: dict[str, Any] = {"required": required, "metavar": "DATA"}
    if not flag.startswith("-"):
        how = {"nargs": "+", "metavar": "INPUT"}
    parser.add_argument(flag, type=path, help=meaning, **how)
    parser.add_argument("--split", help=f"train, val or test, if it has splits (default: {split})")
    parser.add_argument("--limit", type=int, metavar="N", help=f"samples to use (default: {limit})")


def add_target(parser: argparse.ArgumentParser, required: bool = True) -> None:
    group = parser.add_argument_group("target")
    either = group.add_mutually_exclusive_group(required=required)
    either.add_argument("--board", metavar="NAME_OR_TOML", help="one of `bishop boards`, or a file")
    either.add_argument(
        "--config", metavar="NAME_OR_TOML", help="small, large, fast, demo or a file"
    )
    add_settings(group)


def add_settings(parser: Options) -> None:
    parser.add_argument(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting of the config; may be repeated",
    )


def target(args: argparse.Namespace) -> dict[str, Any]:
    return {"board": args.board, "config": args.config, "settings": dict(args.set)}


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key.strip(), value


class Values(argparse.Action):
    """A list, typed with spaces or commas. `const` converts each value."""

    def __call__(self, parser: Any, namespace: Any, words: Any, flag: str | None = None) -> None:
        parts = [part.strip() for word in words for part in word.split(",")]
        try:
            setattr(namespace, self.dest, tuple(map(self.const, filter(None, parts))))
        except ValueError:
            message = f"invalid {self.const.__name__} value in {' '.join(words)!r}"
            raise argparse.ArgumentError(self, message) from None


def values(kind: type, metavar: str) -> dict[str, Any]:
    """Arguments of `add_argument` for a list."""
    return {"action": Values, "nargs": "+", "const": kind, "metavar": metavar}


def given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of the options that were typed."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}
