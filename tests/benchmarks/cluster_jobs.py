"""What bench_cluster.py starts, mostly under mpiexec. The first process prints its figures as JSON."""

import json
import sys
import time
from pathlib import Path


def report(**figures):
    print("figures:", json.dumps(figures), flush=True)


def empty_runs(store, runs, outputs="1", bundles="yes"):
    import calibra

    if bundles == "no":  # As for runs of any real length.
        from calibra.execution import scheduler

        scheduler._LARGEST_BUNDLE = 1
    returned = {"y": 0.0} if outputs == "1" else {"time": range(int(outputs) // 2), "y": range(int(outputs) // 2)}
    box = {f"x{j}": {"bounds": [0, 1]} for j in range(10)}
    study = calibra.Study(simulator=lambda _: returned, parameters=box, sample={"runs": int(runs)})
    run = calibra.run
    started, cpu = time.perf_counter(), time.process_time()
    result = run(study, store)
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    if result is not None:
        # Not getrusage, whose peak starts from that of the parent.
        peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
        assert result.summary()["runs"] == {"ok": int(runs), "failed": 0}
        report(seconds=seconds, cpu=cpu, megabytes=peak)


def nothing(_):
    return {"y": 0.0}


def futures(runs):
    import numpy as np
    from mpi4py.futures import MPICommExecutor

    with MPICommExecutor() as executor:
        if executor is not None:
            started = time.perf_counter()
            assert len(list(executor.map(nothing, np.random.default_rng(0).random((int(runs), 10))))) == int(runs)
            report(seconds=time.perf_counter() - started)


def libensemble(runs):
    import numpy as np
    from libensemble.alloc_funcs.give_pregenerated_work import give_pregenerated_sim_work
    from libensemble.libE import libE
    from mpi4py import MPI

    design = np.zeros(int(runs), [("x", float, 10), ("sim_id", int), ("sim_started", bool)])
    design["x"], design["sim_id"] = np.random.default_rng(0).random((int(runs), 10)), range(int(runs))
    simulator = {"sim_f": lambda *_: np.zeros(1, [("y", float)]), "in": ["x"], "out": [("y", float)]}
    started = time.perf_counter()
    history, _, _ = libE(
        simulator,
        {},
        {"sim_max": int(runs)},
        alloc_specs={"alloc_f": give_pregenerated_sim_work},
        libE_specs={"disable_log_files": True},
        H0=design,
    )
    if MPI.COMM_WORLD.rank == 0:
        assert history["sim_ended"].sum() == int(runs)
        report(seconds=time.perf_counter() - started)


def costly_rastrigin(x):
    import numpy as np

    until = time.thread_time() + 0.01
    while time.thread_time() < until:
        pass
    return float(np.sum(x**2 - 10 * np.cos(2 * np.pi * x) + 10))


def minimize(evaluations, ship):
    import calibra

    search = calibra.minimize
    started = time.perf_counter()
    best = search(costly_rastrigin, [(-5, 4)] * 10, {"plugin": "pisaa", "ship": ship}, int(evaluations))
    if best is not None:
        report(seconds=time.perf_counter() - started, result=[best.x.tobytes().hex(), best.fun, best.nfev])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
