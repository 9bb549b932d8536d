"""Fit and speed in seconds. Only a model or a program makes it import torch."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from bishop.api.hardware import Settings, find_target
from bishop.api.outputs import AnyPath
from bishop_fpga.boards import Target
from bishop_fpga.boards.parts import check_buildable
from bishop_fpga.estimate import board_area, estimate_area, shortages
from bishop_fpga.estimate.fit import describe_shortages, settings_that_fit
from bishop_fpga.flow import Area
from bishop_hw.config import Config
from bishop_hw.errors import CheckError, InputError
from bishop_hw.reprs import one_line

if TYPE_CHECKING:
    from bishop.api.models import AnyModel
    from bishop.api.speed import Proposal
    from bishop_sw.compiler import Program
    from bishop_sw.data import Preprocessing


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """Nothing here comes from synthesis or simulation. docs/guide/estimates.md has the errors."""

    family: str
    board: str | None
    config: dict[str, int]
    luts: int
    ffs: int
    brams: float
    dsps: int
    units: dict[str, Area]
    available: Area | None
    """What the board's FPGA holds."""
    problems: tuple[str, ...] = ()
    """Each names what does not fit, and the remedy."""
    settings_that_fit: dict[str, int] | None = None
    cycles: int | None = None
    """For each sample."""
    samples_per_second: float | None = None
    layers: dict[str, int] = field(default_factory=dict)
    activity: str | None = None
    """Where it came from: program, data or density."""
    proposal: "Proposal | None" = None

    __repr__ = one_line

    @property
    def fits(self) -> bool:
        return not self.problems

    def check(self) -> None:
        """Raise a CheckError with the problems, if there are any."""
        if self.problems:
            raise CheckError("\n".join(self.problems))


def estimate(
    subject: "AnyModel | Program | None" = None,
    *,
    board: AnyPath | None = None,
    config: Config | AnyPath | None = None,
    settings: Settings | None = None,
    family: str | None = None,
    data: Any = None,
    split: str | None = None,
    limit: int | None = None,
    density: float | None = None,
    weight_bits: int | None = None,
    batch: int | None = None,
    propose: bool = False,
    preprocessing: "Preprocessing | None" = None,
) -> Estimate:
    """The area and the fit of a target, and the cycles of a model on it, or of a program.

    Activity is measured on `data`, or assumed to be `density`. With neither, it is a program's
    own, or 0.2. `propose` also searches for the config that runs a model fastest on the board.
    """
    target = None
    if subject is None or board is not None or config is not None:
        target = find_target(board, config, settings)
    elif settings:
        raise InputError("Settings go on top of a board or a config. Give one.")
    if subject is None:
        about_model = (
            data,
            split,
            limit,
            density,
            weight_bits,
            batch,
            propose or None,
            preprocessing,
        )
        if any(option is not None for option in about_model):
            raise InputError("Activity, weights and proposals are of a model. Give one.")
        assert target
        return _of_target(target, family)

    from bishop.api import speed

    subject = speed.subject_of(subject, preprocessing)
    job = speed.prepare(subject, target, data, split, limit, density, weight_bits, batch)
    result = _of_target(job.target, family)
    try:
        layers = speed.cycles_by_layer(job)
    except InputError as error:  # the model is beyond the config's limits
        problem, raised = speed.refusal(job, error)
        return replace(
            result,
            problems=(*result.problems, problem),
            settings_that_fit=raised or result.settings_that_fit,
            proposal=speed.proposal(job, raised) if propose else None,
        )
    if propose:
        result = replace(result, proposal=speed.proposal(job, None))
    cycles, board_ = sum(layers.values()), job.target.board
    rate = board_.clock_mhz * 1e6 / cycles if board_ else None
    return replace(
        result, cycles=cycles, samples_per_second=rate, layers=layers, activity=job.activity
    )


def _of_target(target: Target, family: str | None) -> Estimate:
    """Like `synthesize`, it takes a `family` to mean the accelerator alone."""
    board = None if family else target.board
    family = board.device.family if board else family or "ecp5"
    if board and board.platform:
        check_buildable(board)
    units = board_area(board) if board else estimate_area(target.config, family)
    result = Estimate(
        family=family,
        board=target.board.name if target.board else None,
        config=target.config.to_dict(),
        **vars(sum(units.values(), Area())),
        units=dict(sorted(units.items(), key=lambda item: -item[1].luts)),
        available=Area(**{k: getattr(board.device, k) for k in vars(Area())}) if board else None,
    )
    if board and (short := shortages(board)):
        remedy = settings_that_fit(board)
        problem = describe_shortages(board, short, remedy)
        return replace(result, problems=(problem,), settings_that_fit=remedy)
    return result
