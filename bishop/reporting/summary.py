"""The top of the page: every check that the folder holds, and the headline figures."""

from collections.abc import Iterator

from bishop.intervals import wilson
from bishop.reporting.folder import Holdings
from bishop.reporting.measurement import Compiled, Measurement
from bishop.reporting.parts import Check, Headline, Source
from bishop.reporting.text import compact, counted, exact, percent, scored, span, whole
from bishop_fpga.asic.flow import AsicReport
from bishop_fpga.flow.report import BitstreamReport, Clock, SynthesisReport


def checks_of(held: Holdings) -> list[Check]:
    """Failed ones first."""
    return sorted(_checks(held), key=lambda check: check.passed)


def headlines_of(held: Holdings) -> dict[str, list[Headline]]:
    """By file."""
    of_programs = {
        file: list(_of_program(program, held.measurements.get(file)))
        for file, program in held.programs.items()
    }
    of_builds = {
        file: list(_of_fpga(build) if isinstance(build, SynthesisReport) else _of_asic(build))
        for file, build in held.builds.items()
    }
    of_energies = {
        file: [Headline("Energy", compact(each.energy_uj), "µJ", "a sample", Source.ESTIMATE)]
        for file, each in held.energies.items()
    }
    return of_programs | of_builds | of_energies


def _checks(held: Holdings) -> Iterator[Check]:
    for file, measured in held.measurements.items():
        run = measured.simulation
        text = (
            f"{counted(run.mismatches, 'mismatch')} with the golden model in {run.compared:,} "
            f"spikes and logits of {counted(run.samples, 'sample')}. {run.first_mismatch or ''}"
        )
        yield Check(run.compared > 0 and not run.mismatches, text.strip(), Source.RTL, file)
    for file, regression in held.verifications.items():
        passed = regression.runs - len(regression.failures)
        text = f"{passed:,} of {counted(regression.runs, 'run')} under cocotb passed."
        text = " ".join([text, *regression.failures[:1]])
        if program := held.verified.get(file):
            text += f" The program is {program}."
        elif held.programs:
            text += " The file does not name its program, so it vouches for none of these."
        yield Check(not regression.failures, text, Source.RTL, file)
    for file, build in held.builds.items():
        if isinstance(build, AsicReport):
            yield _clock_check("The netlist", build, Source.SYNTHESIS, file)
        elif isinstance(build, BitstreamReport):
            for clock in build.clocks:
                yield _clock_check(f"Clock {clock.name}", clock, Source.ROUTING, file)


def _clock_check(name: str, clock: Clock | AsicReport, source: Source, file: str) -> Check:
    text = f"{name} reaches {clock.fmax_mhz:.2f} MHz and needs {clock.clock_mhz:g}."
    if isinstance(clock, Clock) and clock.bounded:
        text += f" {clock.caveat}"
    return Check(clock.fmax_mhz >= clock.clock_mhz, text, source, file)


def _of_program(program: Compiled, measured: Measurement | None) -> Iterator[Headline]:
    source = Source.RTL if measured else Source.ESTIMATE
    cycles = (measured.simulation.cycles if measured else program.estimated_cycles) / program.batch
    if program.clock_mhz and cycles:
        rate, note = program.clock_mhz * 1e6 / cycles, f"{program.clock_mhz:g} MHz, {program.board}"
        yield Headline("Speed", compact(rate), "samples/s", note, source)
    note = f"{program.adds_per_cycle:,} adds a cycle at peak"
    note += f", batches of {program.batch}" if program.batch > 1 else ""
    yield Headline("Cycles", compact(cycles), "a sample", note, source)
    if measured and (dense := measured.simulation.dense_share) is not None:
        note = f"{percent(1 - dense)} in the sparse core"
        yield Headline("Adds", percent(dense), "dense", note, Source.RTL)
    if measured and (accuracy := measured.accuracy):
        samples = accuracy.samples
        floats = scored(accuracy.float_hits, samples) if accuracy.model else "not known"
        interval = span(wilson(accuracy.integer_hits, samples))
        note = f"95% interval {interval}, of {counted(samples, 'sample')}; float model {floats}"
        yield Headline("Accuracy", f"{accuracy.as_integers:.1%}", "integer", note, Source.GOLDEN)


def _of_fpga(build: SynthesisReport) -> Iterator[Headline]:
    yield Headline(
        "Logic", whole(build.area.luts), "LUTs", f"{build.area.ffs:,} flip-flops", Source.SYNTHESIS
    )
    yield Headline(
        "Blocks", exact(build.area.brams), "RAMs", counted(build.area.dsps, "DSP"), Source.SYNTHESIS
    )
    if isinstance(build, BitstreamReport):
        note = f"needs {build.clock_mhz:g}; seed {build.seed}"
        note += "; with assumed delays" * any(clock.bounded for clock in build.clocks)
        yield Headline("Clock", f"{build.fmax_mhz:.1f}", "MHz", note, Source.ROUTING)


def _of_asic(build: AsicReport) -> Iterator[Headline]:
    note = f"{percent(build.sram_um2, build.area_um2)} SRAM; before layout"
    yield Headline("Cell area", compact(build.area_um2 / 1e6), "mm²", note, Source.SYNTHESIS)
    note = f"needs {build.clock_mhz:g}; before layout"
    yield Headline("Clock", f"{build.fmax_mhz:.1f}", "MHz", note, Source.SYNTHESIS)
    note = f"at {build.clock_mhz:g} MHz, with assumed activity"
    yield Headline("Power", compact(build.power_mw), "mW", note, Source.ESTIMATE)
