"""A program as text: its memory map, its layers, and its instructions decoded from the image."""

from collections.abc import Iterator

from bishop_hw import isa
from bishop_hw.isa import Engine, Fold, Opcode
from bishop_sw.compiler.program import LayerInfo, Program


def listing(program: Program) -> str:
    return "".join(f"{line.rstrip()}\n" for line in _lines(program))


def _lines(program: Program) -> Iterator[str]:
    executable = program.executable
    yield "; config: " + " ".join(f"{k}={v}" for k, v in program.config.to_dict().items())
    yield f"; batch {program.batch}, {executable.memory_bytes:,} bytes of memory"
    yield f"; instruction set {executable.instruction_set}"
    if program.estimated_cycles:
        yield f"; an estimated {program.estimated_cycles:,} cycles a run"
    regions = {
        "weights and scales": 0,
        **{f"{engine.name.lower()} instructions": executable.entries[engine] for engine in Engine},
        "input": executable.input_offset,
        "working space": executable.input_offset + executable.input_bytes,
    }
    yield from (f";   {offset:#010x}  {name}" for name, offset in regions.items())
    outputs = ["logits", *(f"readout of {name!r}" for name, _ in program.graph.readouts)]
    for name, span in zip(outputs, program.output_spans, strict=True):
        yield f";   {executable.output_offset + span.start:#010x}  {name}"
    yield "\nlayers:"
    yield from (f"  {_layer(layer)}" for layer in program.layers)

    for engine in Engine:
        yield f"\n{engine.name.lower()}:"
        for number, instruction in enumerate(program.instructions(engine), start=1):
            if isinstance(instruction, isa.Move):
                text = _transfer(engine, instruction, program.config.bus_bytes)
            elif isinstance(instruction, isa.Compute):
                name = program.layers[program.origins[number - 1, 0]].name
                text = f"{_compute(instruction)}  ; {name!r}"
            waits = zip(Engine, instruction.after, strict=True)
            after = " ".join(f"{other.name[0]}{count}" for other, count in waits if count)
            yield f"  {engine.name[0]}{number:<6}{f'after {after}' if after else '':<20}{text}"


def _layer(layer: LayerInfo) -> str:
    facts = [layer.kind, *(f"{role}: {home}" for role, home in sorted(layer.homes.items()))]
    if layer.tile:
        facts.append("tiles of {} groups x {} x {}".format(*layer.tile))
    if layer.span:
        facts.append(f"{layer.span} chunks at a time")
    if layer.density is not None:
        facts.append(f"input {layer.density:.0%} dense, threshold {layer.threshold}")
    return f"{layer.name!r:<44}{', '.join(facts)}"


def _transfer(engine: Engine, move: isa.Move, bus_bytes: int) -> str:
    buffer = f"{move.buffer.name.lower()}[{move.buffer_address}:+{move.buffer_words}]"
    loops = [(move.planes, move.plane_stride), (move.rows, move.row_stride)]
    shape = "".join(f"{count} (every {stride}) x " for count, stride in loops if count > 1)
    unit = "bytes of nibbles" if move.nibbles else "bytes"
    arrow = "<-" if engine == Engine.LOAD else "->"
    return f"{buffer} {arrow} {move.memory_address:#x}, {shape}{move.run_words * bus_bytes} {unit}"


def _compute(instruction: isa.Compute) -> str:
    opcode, scan = instruction.opcode, instruction.scan
    drain = instruction.drain if isinstance(instruction, isa.Draining) else isa.Drain()
    counts = ((name, getattr(scan, name)) for name in isa.SCAN_LOOPS)
    source = "stream" if opcode in (Opcode.POOL, *isa.SELECTOR_OPCODES) else "spikes"
    words = [opcode.name.lower(), f"{source}[{scan.path.start}]"]
    if opcode == Opcode.CONVOLVE:
        words.append(f"weights[{scan.weight_block}]")
    words += [f"{name}={count}" for name, count in counts if count > 1]
    labels = {"ecp_threshold": "ecp={}", "classes": "classes={}", "keep": "keep={}", "rest": "rest"}
    words += [labels[k].format(v) for k, v in vars(instruction).items() if k in labels and v]
    flags = ("paired", "byte_planes", "maximum", "signed", "resume", "suspend", "one_step")
    words += [flag for flag in flags if getattr(drain, flag)]
    if drain.pool.enable:
        words.append(f"{'spike_' * drain.pool.of_spikes}pool={2 + drain.pool.overlap}")
    if drain.fold != Fold.NONE:
        words.append(f"fold={drain.fold.name.lower()}")
    if drain.neurons.continued:
        words.append("continued")
    if drain.neurons.one_bit:
        words.append(f"bit={drain.neurons.bit}")
    ends = [("+ stream", drain.residual), ("-> stream", drain.stream), ("-> spikes", drain.spikes)]
    if not drain.suspend:
        words += [f"{label}[{path.start}]" for label, path in ends if path.enable]
    return " ".join(words)
