"""Jobs under a real mpiexec."""

import json
import signal
import sys
import time

import pytest
from cluster.jobs import MPIEXEC, Job, finish, results, start, stored, stored_runs, until
from studies import BIN, write_study

import calibra

pytestmark = pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec: pip install mpich")

FLAKY_MODEL = """
import ctypes, math

def simulate(parameters):
    a, b = parameters["a"], parameters["b"]
    if a > 4:
        ctypes.string_at(0)
    return {"time": [0, 1, 2, 3], "y": [a + b * t + 0.1 * math.sin(a * b) for t in range(4)]}
"""


def run_script(folder, text, ranks, **variables):
    (folder / "script.py").write_text(text)
    with Job(sys.executable, "script.py", ranks=ranks, folder=folder, **variables) as job:
        return job.watch(), job.out, job.err


def test_ranks_and_local_workers_make_the_same_runs_and_fit(tmp_path):
    study = write_study(tmp_path, "[sample]\nruns = 10\n[fit]\nbatch = 3\nmax_runs = 30", model=FLAKY_MODEL)
    with start(study, ranks=4) as job:
        assert job.wait() == 0, job.err
        assert job.err.count("store:") == job.out.count("Best fit") == 1 and "MPI workers: 3" in job.err
    under_mpi = tmp_path / "study.zarr"
    facts = stored(under_mpi).table.view().facts
    assert set(facts["worker"]) == {0, 1, 2} and "crash" in facts["cause"] and len(set(facts["seed"])) == len(facts)
    for workers in (1, 2):
        local = tmp_path / f"{workers}.zarr"
        calibra.run(study, local, workers)
        assert stored_runs(local) == stored_runs(under_mpi) and results(local) == results(under_mpi)


def test_a_single_rank_runs_local_workers(tmp_path):
    assert "local workers: 1" in finish(write_study(tmp_path, "[sample]\nruns = 1"), ranks=1, workers=1)


SCRIPT = """
import json, os, pathlib, sys
import numpy as np
import calibra

def rastrigin(x):
    pathlib.Path(f"{ship}-{os.getpid()}.used").touch()
    return float(np.sum(x**2 - 10 * np.cos(2 * np.pi * x) + 10))

def look_around(parameters):
    import threadpoolctl
    from mpi4py import MPI
    launcher = [name for name in before_mpi() if name.startswith(("PMI", "OMPI_COMM", "HYDRA"))]
    threads = max(each["num_threads"] for each in threadpoolctl.threadpool_info())
    return {"launcher": len(launcher), "size": MPI.COMM_WORLD.size, "threads": threads}

def before_mpi():
    return pathlib.Path("/proc/self/environ").read_text().split("\\0")

study = calibra.Study(simulator=look_around, parameters={"a": {"bounds": [0, 1]}}, sample={"runs": 0})
found = {"untouched": "mpi4py.MPI" not in sys.modules}
for ship in ("evaluations", "blocks"):
    if best := calibra.minimize(rastrigin, [(-5, 4)] * 3, {"plugin": "pisaa", "ship": ship}, 600, seed=1):
        found[ship] = [best.x.tolist(), best.fun, best.nfev]
if "studies" in os.environ:
    for runs in (0, 1, 3):
        if result := calibra.run(calibra.Study(**dict(study) | {"sample": {"runs": runs}}), "study.zarr"):
            found[runs] = result.summary()["runs"]["ok"]
if best:
    print(json.dumps(found))
"""


def test_a_script_minimizes_and_runs_studies_on_clean_workers(tmp_path, monkeypatch, capsys):
    status, out, err = run_script(tmp_path, SCRIPT, 3, studies="yes", OPENBLAS_NUM_THREADS="2")
    assert (status, err) == (0, "")
    found = json.loads(out)
    assert [found[key] for key in ("untouched", "0", "1", "3")] == [True, 0, 1, 3]
    assert [len(list(tmp_path.glob(f"{ship}-*.used"))) for ship in ("evaluations", "blocks")] == [2, 2]
    assert stored(tmp_path / "study.zarr").table.view().outputs.tolist() == [[0, 1, 1]] * 3
    monkeypatch.chdir(tmp_path)
    exec(SCRIPT, {"__name__": "__main__"})
    alone = json.loads(capsys.readouterr().out)
    assert (alone["evaluations"], alone["blocks"]) == (found["evaluations"], found["blocks"])


def test_bad_input_gives_one_message(tmp_path):
    err = finish(write_study(tmp_path, "[fit]\nmax_run = 3"), ranks=3, status=2)
    assert err.count("Did you mean max_runs?") == 1 and "Traceback" not in err


def test_a_simulator_that_cannot_load_on_one_rank_ends_the_job_with_one_message(tmp_path):
    model = """
    import os, time
    if os.environ["UNFIT"] == "yes":
        import absent_on_this_node
    def simulate(parameters):
        time.sleep(600)
    """
    unfit = 'test "$PMI_RANK$OMPI_COMM_WORLD_RANK" = 2 && export UNFIT=yes; exec "$@"'
    study = write_study(tmp_path, "[sample]", model=model)
    with Job("sh", "-c", unfit, "sh", BIN / "calibra", "run", study, ranks=3, UNFIT="no") as job:
        assert job.wait() != 0 and job.err.count("No module named 'absent_on_this_node'") == 1
        assert job.leaves_nothing()


def test_an_error_on_the_master_ends_ranks_that_wait_in_a_later_call(tmp_path):
    script = """
import calibra

class Broken(calibra.Optimizer):
    def start(self, problem, context):
        raise ArithmeticError("on the " + "master")

calibra.minimize(sum, [(0, 1)], Broken())
calibra.minimize(sum, [(0, 1)])
"""
    status, _, err = run_script(tmp_path, script, 3)
    assert status == 1 and err.count("on the master") == err.count("Traceback") == 1


def test_a_rank_that_leaves_the_script_early_ends_the_job(tmp_path):
    script = "import calibra\nif calibra.minimize(sum, [(0, 1)], 'multistart', 3):\n    calibra.minimize(sum, [(0, 1)])"
    status, _, err = run_script(tmp_path, script, 2)
    assert status != 0 and "Rank 1 has left the script" in err


def test_a_launcher_that_does_not_match_is_explained_once_before_anything_is_written(tmp_path):
    study = write_study(tmp_path)
    # As with a launcher whose library is another: each process starts MPI alone.
    lone = (
        'exec env -i PATH="$PATH" HOME="$HOME" SLURM_STEP_NUM_TASKS=3 SLURM_PROCID=$PMI_RANK$OMPI_COMM_WORLD_RANK "$@"'
    )
    with Job("sh", "-c", lone, "sh", BIN / "calibra", "run", study, ranks=3) as job:
        assert job.watch() == 2
        assert job.err.count("The launcher started 3 processes") == 1 and "sees 1" in job.err
    assert not (tmp_path / "study.zarr").exists()


def test_idle_ranks_sleep_and_a_warning_from_the_queue_stops_the_job(tmp_path):
    model = """
    import pathlib, time

    def simulate(parameters):
        pathlib.Path(__file__).with_name("started").touch()
        time.sleep(600)
    """
    study = write_study(tmp_path, "[execution]\ngrace = 0.2\n[sample]\nruns = 1", model=model)
    with start(study, ranks=3) as job:
        until(lambda: (tmp_path / "started").exists())
        ranks = [job.rank(number) for number in range(3)]
        before = [sum(rank.cpu_times()[:2]) for rank in ranks]
        time.sleep(2)
        # A rank that spun would take a fair share of a core, however many others compete.
        assert all(sum(rank.cpu_times()[:2]) - used < 0.15 for rank, used in zip(ranks, before, strict=True))
        job.process.send_signal(signal.SIGUSR1)
        assert job.wait() == 75 and job.err.count("Stopped by SIGUSR1") == 1
        assert job.leaves_nothing()
    assert stored_runs(tmp_path / "study.zarr") == {}


def test_a_program_may_start_mpi_of_its_own(tmp_path):
    (tmp_path / "model.py").write_text(
        "import sys\nfrom mpi4py import MPI\ntotal = MPI.COMM_WORLD.allreduce(float(sys.argv[1]))\n"
        "if not MPI.COMM_WORLD.rank:\n    open('out.csv', 'w').write(f'total\\n{total!r}\\n')"
    )
    open_mpi = (BIN / "ompi_info").exists()
    here = ["--host", "localhost:2", "--bind-to", "none"] if open_mpi else ["-launcher", "fork", "-hosts", "localhost"]
    words = [MPIEXEC, *here, "-n", "2", sys.executable, "./model.py", "{{ a }}"]
    (tmp_path / "study.toml").write_text(
        f'[simulator]\nplugin = "command"\ncommand = {json.dumps(words)}\noutputs = "out.csv"\n'
        "[parameters]\na = { bounds = [0, 1] }\n[sample]\nruns = 1"
    )
    finish(tmp_path / "study.toml", ranks=2)
    runs = stored(tmp_path / "study.zarr").table.view()
    assert runs.outputs.tolist() == (2 * runs.inputs).tolist()
