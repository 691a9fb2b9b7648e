"""Running a study."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from calibra.api.result import Result
from calibra.api.result import open as open_result
from calibra.execution.job import Job, available_cores, join_job
from calibra.interfaces.errors import InputError
from calibra.interfaces.fingerprint import digest
from calibra.plugins.registry import registry
from calibra.stages.direct import model_of
from calibra.stages.ledger import Ledger
from calibra.stages.opening import count_unused, open_store
from calibra.stages.sequence import run_stages
from calibra.study.calibration import Calibration
from calibra.study.loading import load_study
from calibra.study.model import STAGES, Study


def default_store(study: Study | Path) -> Path:
    """Beside the study file. Without one it is named after the simulator and seed, so that a script resumes too."""
    if isinstance(study, Path):
        return study.with_suffix(".zarr")
    return Path(f"calibra-{digest(repr([study.simulator.fingerprint(), study.seed]))[:8]}.zarr")


@contextmanager
def one_thread() -> Iterator[None]:
    """Linear algebra on one thread: more would fight the workers for cores, and change the last bits."""
    if os.environ.get("OPENBLAS_NUM_THREADS") == "1":
        yield
        return
    import scipy.linalg  # noqa: F401  It brings a BLAS of its own, which must be loaded to be limited.
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        yield


def conduct(
    job: Job,
    study: Study | Path,
    store: Path,
    *,
    workers: int | None = None,
    time_limit: float | None = None,
    fresh: bool = False,
) -> None:
    """The master's part in running a study."""
    source = study if isinstance(study, Path) else None
    study = load_study(study) if isinstance(study, Path) else study
    if not study.stages:
        tables = ", ".join(f"[{stage}]" for stage in STAGES)
        raise InputError(f"{source or 'The study'}: there is nothing to do. Add one of the tables {tables}.")
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}. Give at least 1.")
    calibration = Calibration(study)
    scheduler = job.scheduler(workers or max(available_cores() // study.execution.threads, 1))
    with open_store(store, calibration, source, fresh=fresh) as opened, one_thread():
        kind = "MPI" if job.uses_mpi else "local"
        stored = f"; runs so far: {len(opened.runs):,}" if len(opened.runs) else ""
        registry().manager.hook.calibra_message(text=f"store: {store}; {kind} workers: {scheduler.workers}{stored}")
        ledger = Ledger(calibration, opened, scheduler)
        try:
            scheduler.start(model_of(calibration), study.execution, ledger.commit, time_limit)
            run_stages(ledger)
        finally:
            scheduler.halt()
        count_unused(opened, ledger.readings)


def run(
    study: Study | str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    *,
    time_limit: float | None = None,
    fresh: bool = False,
) -> Result | None:
    """Run a study, or go on with it, and give its results. Under `mpirun`, ranks but the first give None.

    The store is by default beside the study file, or for a `Study` in the working directory, named after the
    simulator's code and the seed. `workers` is for a run outside `mpirun`, by default one for each core.
    After `time_limit` seconds, or a signal, it raises `StoppedError`. `fresh` sets an existing store aside.
    """
    with join_job() as job:
        if job is None:
            return None
        study = study if isinstance(study, Study) else Path(study)
        if store is None:
            store = default_store(study)
        conduct(job, study, Path(store), workers=workers, time_limit=time_limit, fresh=fresh)
    return open_result(store)
