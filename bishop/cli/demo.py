"""The whole flow, on the model and the images that ship in the package."""

import json
import shutil
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import bishop
from bishop.cli import options
from bishop.cli.hardware import describe_area, how_to_load
from bishop.cli.output import Output
from bishop_hw.errors import CheckError, ToolError
from bishop_hw.file_kinds import Kind
from bishop_hw.files import atomic_folder
from bishop_hw.progress import Progress

BOARD = "ulx3s-demo"
IMAGES = 8
_MODEL, _PROGRAM = "maxformer.model", "maxformer.program"
_JUNIT, _BITSTREAM, _SYNTH_LOG = "verify.junit.xml", "bitstream", "synth.log"
_FILES = {_MODEL: Kind.MODEL, _PROGRAM: Kind.PROGRAM, _JUNIT: Kind.JUNIT, "report.html": Kind.PAGE}


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "demo", demo)
    add = parser.add_argument
    add("--no-synth", action="store_true", help="leave out the bitstream, which takes longest")
    where = "folder for the results (default: %(default)s)"
    add("-o", "--output", type=options.path, default="out/demo", metavar="DIR", help=where)
    options.writes(parser, output=_FILES)


def demo(args: Namespace, out: Output) -> None:
    """Take the embedded model from PyTorch to a verified bitstream."""
    from bishop_fpga import tools

    for tool in ("verilator", *(() if args.no_synth else ("yosys", "nextpnr-ecp5", "ecppack"))):
        tools.find(tool)
    tools.libpython()

    out.record(board=BOARD, output=args.output)
    with tools.scratch_folder() as work:
        try:
            with ExitStack() as stack:
                routing = None if args.no_synth else stack.enter_context(_routing(work))
                program = _compile(work, out)
                _verify(program, work, out)
                _measure(program, work, out)
                if routing:
                    _report_routing(routing, work, args.output, out)
        except CheckError:
            _deliver(work, args.output, out)  # they show what failed
            raise
        _deliver(work, args.output, out)


def _compile(work: Path, out: Output) -> "bishop.Program":
    import torch

    from bishop_sw import embedded
    from bishop_sw.compiler.listing import listing

    torch.set_num_threads(1)  # its threads spin while they wait, which would slow the router
    model = bishop.load_model(shutil.copyfile(embedded.MODEL, work / _MODEL))
    out.record(parameters=model.parameters)
    out.say(f"Model      a Max-Former of {model.parameters:,} parameters, for Fashion-MNIST")
    program = bishop.compile(model, calibrate=embedded.CALIBRATION_IMAGES, board=BOARD)
    program.save(work / _PROGRAM)
    (work / "maxformer.listing.txt").write_text(listing(program), encoding="utf-8")
    size = program.executable.memory_bytes
    out.say(f"Program    {len(program.layers)} layers in {size:,} bytes, for {BOARD}")

    files = bishop.generate(work / "verilog", board=BOARD)
    out.say(f"Verilog    {', '.join(str(file.relative_to(work)) for file in files)}")
    return program


def _verify(program: "bishop.Program", work: Path, out: Output) -> None:
    from bishop_sim.verify import Verdict
    from bishop_sw import embedded

    verdict = bishop.verify(program, embedded.TEST_IMAGES, limit=IMAGES, junit=work / _JUNIT)
    assert isinstance(verdict, Verdict)
    out.record(verified=len(verdict.logits), compared=verdict.compared)
    out.record(mismatches=verdict.mismatches)
    out.say(
        f"Verified   {verdict.mismatches:,} mismatches in {verdict.compared:,} spikes and logits "
        f"of {len(verdict.logits)} images (RTL simulation under cocotb)"
    )
    if verdict.mismatches:
        raise CheckError(str(verdict.first))


def _measure(program: "bishop.Program", work: Path, out: Output) -> None:
    from bishop.reporting.measuring import measure
    from bishop_sw import embedded

    model = (_MODEL, bishop.load_model(work / _MODEL))
    rule = replace(model[1].preprocessing, class_names=embedded.CLASS_NAMES)
    named = replace(program, preprocessing=rule)
    found = measure(named, embedded.TEST_IMAGES, model=model, runs=IMAGES)
    found.save_beside(work / _PROGRAM)
    accuracy, simulation, clock_mhz = found.accuracy, found.simulation, found.program.clock_mhz
    if simulation.mismatches:
        raise CheckError(f"The simulated board is wrong. {simulation.first_mismatch}")
    share = simulation.dense_share
    assert accuracy and clock_mhz and share is not None

    out.record(samples=accuracy.samples)
    out.record(float_accuracy=accuracy.in_floats, accuracy=accuracy.as_integers)
    out.say(
        f"Accuracy   {accuracy.in_floats:.0%} in floats, {accuracy.as_integers:.0%} as integers, "
        f"on {accuracy.samples} test images (PyTorch and the golden model)"
    )
    rate = clock_mhz * 1e6 / simulation.cycles
    out.record(cycles=round(simulation.cycles), clock_mhz=clock_mhz, images_per_second=rate)
    out.record(dense_share=share, sparse_share=1 - share)
    out.say(
        f"Speed      {simulation.cycles:,.0f} cycles an image, {rate:,.1f} images/s at "
        f"{clock_mhz:g} MHz (RTL simulation of the board)"
    )
    out.say(f"Adds       {share:.0%} in the dense core, {1 - share:.0%} in the sparse (likewise)")


@contextmanager
def _routing(work: Path) -> Iterator[Future[int]]:
    """Run `bishop synth` in `work` beside the block. It is killed if the block ends first."""
    from bishop_fpga import tools

    ended = threading.Event()

    def poll() -> None:
        if ended.is_set():
            raise CancelledError

    synth = tools.Tool("bishop synth", "", "built", (sys.executable, "-m", "bishop", "synth"))
    arguments = ["--board", BOARD, "--output", _BITSTREAM]
    with ThreadPoolExecutor(1) as pool:
        try:
            log = work / _SYNTH_LOG
            yield pool.submit(synth.run, arguments, cwd=work, log=log, check=False, on_poll=poll)
        finally:
            ended.set()


def _report_routing(routing: Future[int], work: Path, output: Path, out: Output) -> None:
    layout = "Placing and routing, which takes some minutes {elapsed}"
    with Progress(bar_format=layout) as bar:
        while not wait([routing], timeout=1).done:
            bar.refresh()
    status, report_file = routing.result(), work / _BITSTREAM / "report.json"
    if report_file.exists():
        report = json.loads(report_file.read_text(encoding="utf-8"))
        bitstream = report["bitstream"] and str(output / report["bitstream"])
        figures = ("luts", "ffs", "brams", "dsps", "fmax_mhz", "timing_met", "seed", "tools")
        out.record(**{key: report[key] for key in figures}, bitstream=bitstream)
        out.say(f"Area       {describe_area(report)} (synthesis)")
        out.say(
            f"Clock      reaches {report['fmax_mhz']:.1f} MHz and needs {report['clock_mhz']:g} "
            f"(routing, seed {report['seed']})"
        )
    if status:
        log = (work / _SYNTH_LOG).read_text(encoding="utf-8", errors="replace")
        reason = log.partition("\nbishop: ")[2] or log.removeprefix("bishop: ")
        kind = CheckError if status == CheckError.exit_code else ToolError
        raise kind(reason.strip() or f"`bishop synth` ended with status {status}. Run it alone.")
    out.say(how_to_load(bitstream, BOARD))


def _deliver(work: Path, output: Path, out: Output) -> None:
    """The page is made first, so that it shows this run and nothing older that `output` holds."""
    from bishop.reporting.folder import find_files, read_files
    from bishop.reporting.page import PAGE_FILE, html_of

    page = html_of(output.resolve().name, read_files(find_files(work)))
    (work / PAGE_FILE).write_text(page, encoding="utf-8")
    with atomic_folder(output) as folder:
        for entry in work.glob("[!.]*"):  # a killed `bishop synth` leaves a hidden folder
            shutil.move(entry, folder)
    out.record(html=output / PAGE_FILE)
    out.say(f"Report     {output / PAGE_FILE}")
    out.say(f"No physical board was used. The files are in {output}.")
