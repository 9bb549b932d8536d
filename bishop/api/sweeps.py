"""Design-space exploration. Only a sweep with models imports torch."""

import time

from bishop.api.outputs import AnyPath, as_path, guarded
from bishop.sweeping.cluster import cluster_workers
from bishop.sweeping.files import CSV_FILE, JSON_FILE, write_results
from bishop.sweeping.local import local_workers
from bishop.sweeping.plan import Plan
from bishop.sweeping.results import Sweep
from bishop.sweeping.schedule import Schedule
from bishop.sweeping.spec import read_spec
from bishop.sweeping.steps import Outcome
from bishop_fpga.flow.seeds import usable_cores
from bishop_fpga.tools import Store
from bishop_hw.errors import InputError
from bishop_hw.file_kinds import Kind
from bishop_hw.progress import Progress
from bishop_hw.toml_files import naming

_SAVE_SECONDS = 30
FIGURES_KEPT, NETWORKS_KEPT = 100_000, 40


@guarded(out={JSON_FILE: Kind.SWEEP, CSV_FILE: Kind.SWEEP_TABLE})
def sweep(
    spec: AnyPath, out: AnyPath, *, jobs: int | None = None, scheduler: str | None = None
) -> Sweep:
    """Explore the designs of the TOML file `spec`, and write sweep.json and sweep.csv in `out`.

    It uses `jobs` processes, by default one for each core, or the Dask cluster whose `scheduler`
    has that address. Finished work is cached, so the same call resumes. A failed point is a
    result, not an error: see its `status`, and the sweep's `check`.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"There are {jobs} jobs. Give 1 or more.")
    if jobs is not None and scheduler is not None:
        raise InputError("A cluster has its own workers. Give jobs or a scheduler, not both.")
    if scheduler is not None and not scheduler.strip():
        raise InputError("The scheduler's address is empty. Give tcp://HOST:PORT.")
    path, folder = as_path(spec), as_path(out)
    wanted = read_spec(path)
    with naming(path):
        plan = Plan(wanted)

    store, goals = Store("sweeps/figures", FIGURES_KEPT), plan.goals()
    outcomes: dict[str, Outcome] = {g.key: data for g in goals if (data := store.get(g.key))}
    cached = plan.points_in(outcomes)

    def save() -> Sweep:
        write_results(result := plan.result(outcomes, cached), folder)
        return result

    if not (missing := [goal for goal in goals if goal.key not in outcomes]):
        return save()
    pool = cluster_workers(scheduler) if scheduler else local_workers(jobs or usable_cores())
    with pool as workers, _progress(len(goals), len(outcomes)) as bar:
        due = time.monotonic() + _SAVE_SECONDS
        try:
            for ended in Schedule(missing, workers, Store("sweeps/networks", NETWORKS_KEPT)).run():
                outcomes |= ended
                for key, outcome in ended.items():
                    if isinstance(outcome, bytes):
                        store.put(key, outcome)
                bar.update(len(ended))
                if ended and time.monotonic() > due:
                    save()
                    due = time.monotonic() + _SAVE_SECONDS
        finally:
            result = save()
    return result


def _progress(total: int, done: int) -> Progress:
    return Progress(total=total, initial=done, desc="Sweeping", unit="step")
