"""sweep."""

from argparse import Namespace
from collections import Counter
from typing import TYPE_CHECKING, Any

import bishop
from bishop.cli import options
from bishop.cli.output import Output

if TYPE_CHECKING:
    from bishop.sweeping.results import Point, Sweep

_ROWS_SHOWN = 20


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "sweep", sweep)
    add = parser.add_argument
    add("spec", type=options.path, metavar="SPEC.toml", help="models, targets, axes and a depth")
    options.add_output(parser, "DIR", "folder for sweep.json and sweep.csv")
    add("--jobs", type=int, metavar="N", help="processes (default: one for each core)")
    add("--scheduler", metavar="ADDRESS", help="use the Dask cluster at tcp://HOST:PORT instead")


def sweep(args: Namespace, out: Output) -> None:
    """Explore a design space, and find its Pareto front.

    Finished work is cached, so after a kill the same command resumes.
    """
    from bishop.sweeping.files import CSV_FILE, JSON_FILE

    result = bishop.sweep(args.spec, args.output, **options.given(args, ("jobs", "scheduler")))
    files = [args.output / JSON_FILE, args.output / CSV_FILE]
    out.record(**result.to_dict(), cached=result.cached, files=files)
    _show_fronts(result, out)
    errors = Counter(point.error for point in result.points if point.error)
    for error, count in errors.most_common(_ROWS_SHOWN):
        out.say(f"{count:,} failed: {error}")
    out.say(
        f"Wrote {files[0]} and {files[1]}: {len(result.points):,} point(s), "
        f"{result.cached:,} cached and {errors.total():,} failed."
    )
    result.check()


def _show_fronts(result: "Sweep", out: Output) -> None:
    for front in result.fronts:
        title = f"The Pareto front of {front.model}" if front.model else "The Pareto front"
        if not (points := [result.points[index] for index in front.points]):
            out.say(f"{title} is empty: each point failed, does not fit or misses its clock.\n")
            continue
        out.say(f"{title}:")
        heading = [f"{name} ({points[0].sources[name]})" for name in result.objectives]
        rows = (
            [point.label, *(_figure(point, name) for name in result.objectives)]
            for point in points[:_ROWS_SHOWN]
        )
        out.table(("design", *heading), rows)
        out.say(f"and {len(points) - _ROWS_SHOWN:,} more\n" if points[_ROWS_SHOWN:] else "")


def _figure(point: "Point", name: str) -> Any:
    from bishop.reporting.text import with_interval

    value = getattr(point, name)
    if name == "accuracy" and point.interval:
        return with_interval(value, (point.interval[0], point.interval[1]))
    return f"{value:,.5g}" if isinstance(value, float) else value
