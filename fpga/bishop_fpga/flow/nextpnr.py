"""Place and route, and the reading of nextpnr's reports."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import accumulate
from pathlib import Path
from typing import Any

from bishop_fpga import tools
from bishop_fpga.flow.names import Name, Namer, named_steps
from bishop_fpga.flow.report import Clock, Step, Use
from bishop_fpga.flow.toolchains import NETLIST, Toolchain
from bishop_fpga.flow.yosys import Synthesis
from bishop_hw.errors import CheckError

REPORTS = ("nextpnr.log", "nextpnr.json")

_CROWDED = re.compile(r"ERROR: (Unable to find legal placement|Failed to expand)")
_FEWER_CELLS = "Lower channels, dense_lanes or neuron_channels"
_BUFFERS = "weight_kib, spike_kib, stream_kib"
_RESOURCES = {
    cell: meaning
    for cells, meaning in {
        "TRELLIS_COMB LUT4 ALU": ("LUTs", _FEWER_CELLS),
        "TRELLIS_FF DFF": ("flip-flops", _FEWER_CELLS),
        "TRELLIS_RAMW RAM16SDP4": ("LUT RAMs", "Lower pass_features or channels"),
        "DP16KD BSRAM": ("block RAMs", f"Lower {_BUFFERS} or an on-chip memory_kib"),
        "MULT18X18D MULT18X18 MULT36X36": ("multipliers", "Lower neuron_channels or sum_bits"),
    }.items()
    for cell in cells.split()
}


@dataclass(frozen=True)
class Routing:
    clocks: tuple[Clock, ...]
    utilization: Mapping[str, Use]


def run_nextpnr(
    nextpnr: tools.Tool,
    commands: Toolchain,
    synthesis: Synthesis,
    folder: Path,
    *,
    seed: int,
    time_limit: float | None,
    on_poll: Callable[[], object],
) -> Routing:
    """Leaves REPORTS and the routed design in `folder`. One that cannot fit raises a CheckError."""
    log, report = (folder / name for name in REPORTS)
    options = ["--seed", str(seed), "--report", report.name, "--timing-allow-fail"]
    arguments = [*commands.route, *options]

    def check_fit() -> None:
        refuse_overuse(log.read_text(encoding="utf-8", errors="replace"))

    def watch() -> None:
        check_fit()  # The placer can try for a long time before it gives up.
        on_poll()

    def run() -> None:
        status = nextpnr.run(
            arguments, cwd=folder, log=log, time_limit=time_limit, check=False, on_poll=watch
        )
        check_fit()
        if status and _CROWDED.search(log.read_text(encoding="utf-8", errors="replace")):
            raise CheckError(
                f"The design is too crowded to place. {_FEWER_CELLS}, or choose a larger board. "
                f"nextpnr's log is {tools.keep_log(log)}."
            )
        if status:
            raise nextpnr.failure(status, log)

    inputs = [sha256((folder / n).read_bytes()).hexdigest() for n in (NETLIST, *commands.inputs)]
    key = tools.content_key(nextpnr.name, nextpnr.version, arguments, inputs)
    tools.run_once(key, folder, [commands.routed, *commands.by_products, *REPORTS], run)
    return read_report(json.loads(report.read_bytes()), placed_namer(synthesis))


def refuse_overuse(log: str) -> None:
    """Raise if the log's table of resources has one over its limit. No JSON exists by then."""
    for kind, used, available in re.findall(r"^Info:\s+(\w+):\s+(\d+)/\s*(\d+)\s+\d+%", log, re.M):
        if int(used) > int(available):
            resource, remedy = _RESOURCES.get(kind, (f"{kind} cells", "Use a smaller config"))
            raise CheckError(
                f"The design does not fit: it needs {int(used):,} {resource} and the device has "
                f"{int(available):,}. {remedy}, or choose a larger board."
            )


def read_report(report: Mapping[str, Any], name_of: Callable[[str], Name | None]) -> Routing:
    """`name_of` gives a cell's readable name, if it has one."""
    clocks = []
    for net, speed in report["fmax"].items():
        paths = [
            path["path"]
            for path in report["critical_paths"]
            if all(path[end].partition(" ")[2] == net for end in ("from", "to"))
        ]
        segments: list[Any] = max(paths, key=lambda path: sum(s["delay"] for s in path), default=[])
        routing = sum(s["delay"] for s in segments if s["type"] == "routing")
        clocks.append(
            Clock(
                name=net.removeprefix("$glbnet$"),
                clock_mhz=round(speed["constraint"], 2),
                fmax_mhz=round(speed["achieved"], 2),
                logic_ns=round(sum(s["delay"] for s in segments) - routing, 2),
                routing_ns=round(routing, 2),
                path=_steps(segments, name_of),
            )
        )
    used = {kind: counts for kind, counts in report["utilization"].items() if counts["used"]}
    return Routing(tuple(clocks), used)


def _steps(
    segments: Sequence[Mapping[str, Any]], name_of: Callable[[str], Name | None]
) -> tuple[Step, ...]:
    arrivals = accumulate(segment["delay"] for segment in segments)
    return named_steps(
        (name_of(segment["to"]["cell"]), arrival)
        for segment, arrival in zip(segments, arrivals, strict=True)
        if segment["type"] != "routing"
    )


def placed_namer(synthesis: Synthesis) -> Callable[[str], Name | None]:
    name = Namer(synthesis)

    def name_of(placed: str) -> Name | None:
        # nextpnr splits carry cells and LUT RAMs, and appends to the name for each part.
        whole = re.sub(r"\$(CCU2_COMB\d|DPRAM_COMB\d|RAMW_SLICE)$", "", placed)
        cell = synthesis.netlist.cells.get(whole)
        return name(cell) if cell else None

    return name_of
