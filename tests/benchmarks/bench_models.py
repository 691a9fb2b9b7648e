"""The built-in simulators beside the plain methods that they replace, and the example studies beside their answers."""

import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rows import Row
from scipy.integrate import solve_ivp

import calibra
from calibra_fibrosis import RenalFibrosis
from calibra_jakstat import JakStat
from calibra_probode import Solver

sys.path.append(str(Path(__file__).parents[1]))
from models import fibrosis_reference as reference
from models.dense_solver import dense_pass

EXAMPLES = Path(__file__).parents[2] / "examples"


def cpu_seconds(work, repeats=1):
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def fibrosis_scheme(quick):
    def run(simulator):
        """The CPU seconds of one run, and the worst relative error, over the reference points."""
        simulator.prepare()
        points, start = reference.POINTS[: 1 if quick else None], time.process_time()
        found = [
            [list(simulator.simulate(point | {"lesion_side": side}, None).values()) for side in reference.SIDES]
            for point, _ in points
        ]
        seconds = (time.process_time() - start) / len(points)
        return seconds, 100 * np.abs(np.divide(found, [expected for _, expected in points]) - 1).max()

    (ours, error), (theirs, their_error) = run(RenalFibrosis()), run(RenalFibrosis(scheme="euler"))
    peer = "compiled Euler, 20 cells"
    yield Row("fibrosis: worst error, %", error, peer, their_error, "≤ 0.1", error <= 0.1)
    met = theirs >= 50 * ours and error <= their_error
    yield Row("fibrosis: CPU s a run", ours, peer, theirs, "ratio ≥ 50", met)


def solver_speed():
    forcing = EXAMPLES / "jak-stat" / "synthetic-forcing.csv"
    receptor = np.loadtxt(forcing, delimiter=",", skiprows=1).T
    theta = {"k1": 2, "k2": 0.7, "k3": 0.1, "k4": 0.19, "k5": 0.0067, "k6": 0.005, "tau": 3.2, "u1_0": 200}
    times = np.linspace(0, 60, 16)

    def slope(t, u, lagged):
        active, pairing = theta["k1"] * u[0] * np.interp(t, *receptor), theta["k2"] * u[1] ** 2
        entry, export = theta["k3"] * u[2], theta["k4"] * lagged[3]
        return 2 * export - active, active - pairing, pairing / 2 - entry, entry - export

    def draw(count):
        simulator = JakStat(forcing=forcing, grid_points=count)

        def work():
            return simulator.simulate(theta, calibra.RunContext(times=times))

        work()
        return cpu_seconds(work, 2_000_000 // count)

    normals = np.random.default_rng(0).standard_normal((500, 4))
    method = {"kernel": "uniform", "steps": 0.5, "predictive": False, "delay": theta["tau"]}
    ours, dense = draw(500), cpu_seconds(lambda: dense_pass(slope, [200, 0, 0, 0], 60, normals, times, **method))
    yield Row(
        "JAK-STAT, N = 500: CPU ms a draw", 1e3 * ours, "dense", 1e3 * dense, "ratio ≥ 5,000", dense >= 5e3 * ours
    )
    power = math.log(draw(64_001) / draw(4001), 16)
    yield Row("power of N in the time, N = 4,001 to 64,001", power, target="0.9 to 1.1", met=abs(power - 1) <= 0.1)


def toy(t, u, p):
    return u[1], np.sin(2 * t) - u[0]


def predator_prey(t, u, p):
    return u[0] * (1.5 - u[1]), u[1] * (u[0] - 3)


def van_der_pol(t, u, p):
    return u[1], 5 * (1 - u[0] ** 2) * u[1] - u[0]


def epidemic(t, u, p):
    return -2 * u[0] * u[1], (2 * u[0] - 0.5) * u[1]


def solver_accuracy():
    times = np.linspace(0, 10, 201)
    for slope, initial in ((toy, [-1, 0]), (predator_prey, [1, 1]), (van_der_pol, [2, 0]), (epidemic, [1, 0.01])):
        truth = solve_ivp(slope, (0, 10), initial, "DOP853", times, args=(None,), rtol=1e-12, atol=1e-12).y.T
        if slope is toy:
            coarse, fine = (Solver(grid_points=n, spread="raw").solve(toy, initial, times).draws for n in (1601, 3201))
            order = math.log2(np.linalg.norm(coarse - truth) / np.linalg.norm(fine - truth))
            yield Row("order of convergence, toy", order, target="0.9 to 1.1", met=abs(order - 1) <= 0.1)
        for spread in ("calibrated", "raw") if slope is toy else ("calibrated",):
            low, high = Solver(spread=spread).solve(slope, initial, times, draws=200).interval(0.95)
            held = 100 * np.mean(((low <= truth) & (truth <= high))[1:])
            target = {} if spread == "raw" else {"target": "≥ 90", "met": held >= 90}
            yield Row(f"{spread} 95% bars hold the truth, %: {slope.__name__.replace('_', ' ')}", held, **target)


def run_example(file):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        summary = calibra.run(EXAMPLES / file, store=Path(folder) / "study.zarr", workers=2).summary()
    return summary, time.perf_counter() - start


def fibrosis_study(name, most_runs=None):
    summary, seconds = run_example(f"renal-fibrosis/{name}")
    fit, validation = summary["fit"], summary["validation"]
    print(name, fit["parameters"], fit["nuisance"], f"fit runs {fit['runs']}", sep="\n  ")
    print(f"  RMSE {validation['rmse']:.3f}; held out {np.mean(validation['held_out_rmse']):.3f}")
    totals = [row for row in summary["sensitivity"] if row["parameter"] in reference.TOTAL_INDICES]
    print("  total indices", {(row["parameter"], row["condition"]): round(row["total"], 3) for row in totals})
    runs, misfit = sum(summary["runs"].values()), summary["fit"]["neg_log_likelihood"] - reference.CONSTANT
    error = reference.worst_index_error(summary["sensitivity"])
    target = {"target": f"≤ {most_runs}", "met": runs <= most_runs} if most_runs else {}
    yield Row(f"{name}: runs", runs, "the paper", 1525, **target)
    yield Row(f"{name}: F above its minimum, 42.799", misfit - 42.799, target="≤ 0.051", met=misfit <= 42.85)
    yield Row(f"{name}: worst error of a total index", error, target="≤ 0.02", met=error <= 0.02)
    yield Row(f"{name}: seconds waited, 2 workers", seconds)


def measure(quick):
    yield from fibrosis_scheme(quick)
    yield from solver_speed()
    yield from solver_accuracy()
    yield from fibrosis_study("study.toml", 120)
    if not quick:
        yield from fibrosis_study("paper.toml")
    fit = run_example("onion-growth/study.toml")[0]["fit"]
    gap = fit["neg_log_likelihood"] - 7.5 * (math.log(2 * math.pi * 8786.404908 / 15) + 1)
    yield Row(f"onion growth: log-likelihood below NIST's, in {fit['runs']} runs", gap, target="≤ 0.5", met=gap <= 0.5)
