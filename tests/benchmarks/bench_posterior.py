"""Posteriors: JAK-STAT beside emcee and PyVBMC, problems known by quadrature, and simulation-based calibration.

The JAK-STAT rows need CALIBRA_TEST_DATA. Run as a script, it draws docs/images/jak-stat-marginals.png.
"""

import logging
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cloudpickle
import numpy as np
import posterior_cases
from posterior_cases import (
    JAK_STAT,
    RIDGES,
    SCREENED,
    TIED,
    TOYS,
    box,
    draws_of,
    errors,
    jak_stat,
    jak_stat_errors,
    tail_errors,
)
from rows import Row
from scipy import stats

import calibra

cloudpickle.register_pickle_by_value(posterior_cases)
DATA = os.environ.get("CALIBRA_TEST_DATA") and Path(os.environ["CALIBRA_TEST_DATA"]).resolve()
MEDIANS = np.log([each[2] for each in JAK_STAT.values()])
PYVBMC_RUNS, PYVBMC_SECONDS = 400, 180


def calibrate(study, workers=1):
    """The summary, the draws, and the CPU seconds of this process, which does all but the simulator's work."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        result = calibra.run(study, store=Path(folder) / "study.zarr", workers=workers)
        seconds, summary = time.process_time() - started, result.summary()["posterior"]
        return summary, draws_of(result) if summary["verified"] else None, seconds


def accurate(draws):
    shifts, widths = jak_stat_errors(draws)
    return shifts[2].max() <= 0.25 and widths.min() >= 0.8 and widths.max() <= 1.25


def jak_stat_density(seed):
    """The log posterior of the parameters' logarithms, for the peers, and the bounds of those."""
    study, rng = jak_stat(DATA, seed), np.random.default_rng(seed)
    space, seen = study.space, study.data.read(())
    loss, times = study.likelihood.bind(seen), np.unique([cell.time for cell in seen.cells])
    bounds = np.log([space.low, space.high])

    def density(logs):
        if (logs < bounds[0]).any() or (logs > bounds[1]).any():
            return -np.inf
        density.runs += 1
        try:
            context = calibra.RunContext(seed=int(rng.integers(2**31)), times=times)
            outputs = study.simulator.simulate(space.name(np.exp(logs)), context)
        except calibra.RunFailedError:
            return -np.inf
        y = np.array([outputs[cell.output][np.searchsorted(outputs["time"], cell.time)] for cell in loss.cells])
        return space.log_densities(space.encode(np.exp(logs))).sum() - float(loss.value(y, np.empty(0)))

    density.runs = 0
    return density, bounds


def emcee_runs(seed):
    """Runs until the second half of the chain is accurate at two looks in a row. It starts at the answer's medians."""
    import emcee

    density, _ = jak_stat_density(seed)
    sampler, earlier = emcee.EnsembleSampler(32, 8, density), None
    start = MEDIANS + 0.01 * np.random.default_rng(seed).normal(size=(32, 8))
    state = emcee.State(start, random_state=np.random.RandomState(seed).get_state())
    while density.runs < 150_000:
        state = sampler.run_mcmc(state, max(sampler.iteration // 8, 50))
        if not accurate(np.exp(sampler.get_chain(discard=sampler.iteration // 2, flat=True))):
            earlier = None
        elif earlier:
            return earlier
        else:
            earlier = density.runs
    return density.runs


def pyvbmc_runs(seed, informed):
    """Runs until first accurate, or else all, and CPU time. If `informed` it starts at the answer's medians."""
    from pyvbmc import VBMC

    density, bounds = jak_stat_density(seed)
    started = time.process_time()

    def capped(logs):
        if time.process_time() - started > PYVBMC_SECONDS:
            raise TimeoutError
        value = max(density(np.ravel(logs)), -1e9)
        # It needs finite values, and copes badly with huge ones.
        return value if value > -50 else -50 - 20 * np.log1p((-50 - value) / 20)

    np.random.seed(seed)  # noqa: NPY002
    logging.disable(logging.WARNING)
    start = MEDIANS if informed else bounds.mean(0)
    plausible = start + np.array([[-0.4], [0.4]]) * (1 if informed else np.ptp(bounds, axis=0))
    plausible = np.clip(plausible, bounds[0] + 0.02, bounds[1] - 0.02)
    options = {"max_fun_evals": PYVBMC_RUNS, "display": "off"}
    vbmc = VBMC(capped, start[None], *bounds[:, None], *plausible[:, None], options=options)
    history = []
    with suppress(TimeoutError):
        history = [(vbmc.optimize()[0], density.runs)]
    seconds = time.process_time() - started
    history = [*zip(vbmc.iteration_history["vp"], vbmc.iteration_history["func_count"], strict=True), *history]
    draws = [(np.exp(posterior.sample(20_000)[0]), runs) for posterior, runs in history]
    shifts, widths = jak_stat_errors(draws[-1][0])
    print(f"PyVBMC at {density.runs} runs: shift {shifts[2].max():.2f}, widths {widths.min():.2f}-{widths.max():.2f}")
    return next(((runs, True, seconds) for each, runs in draws if accurate(each)), (density.runs, False, seconds))


def emulated_jak_stat(seeds):
    results = [calibrate(jak_stat(DATA, seed)) for seed in seeds]
    results = [(summary, None if draws is None else draws[:, : len(JAK_STAT)], cpu) for summary, draws, cpu in results]
    good = sum(summary["verified"] and accurate(draws) for summary, draws, _ in results)
    found = [jak_stat_errors(draws) for _, draws, _ in results if draws is not None]
    runs, widths = [summary["runs"] for summary, _, _ in results], np.array([each for _, each in found])
    print(f"JAK-STAT: runs {runs}, widths {widths.min():.2f}-{widths.max():.2f}")
    label = f"JAK-STAT, emulated: seeds of {len(seeds)} verified and accurate"
    yield Row(label, good, target="19 of 20", met=good >= 0.95 * len(seeds))
    yield Row("JAK-STAT, emulated: median runs", np.median(runs), target="120", met=np.median(runs) <= 120)
    worst = max(shifts[2].max() for shifts, _ in found)
    yield Row("JAK-STAT, emulated: worst error of a median, in sds", worst, target="0.25", met=worst <= 0.25)
    return np.median(runs), np.median([seconds for _, _, seconds in results])


def exact_jak_stat():
    started = time.perf_counter()
    summary, draws, _ = calibrate(jak_stat(DATA, 0, method="exact"), workers=2)
    waited, shifts = time.perf_counter() - started, jak_stat_errors(draws[:, : len(JAK_STAT)])[0]
    middle, outer = shifts[1:4].max(), shifts[[0, 4]].max()
    yield Row("JAK-STAT, exact: worst error of a quartile, in sds", middle, target="0.2", met=middle <= 0.2)
    yield Row("JAK-STAT, exact: worst error of a 2.5% tail, in sds", outer, target="0.5", met=outer <= 0.5)
    yield Row("JAK-STAT, exact: runs", summary["runs"])
    yield Row("JAK-STAT, exact: seconds waited with 2 workers", waited, target="60", met=waited < 60)


def toys(seeds):
    outcomes = []
    for name, toy in TOYS.items():
        reference = toy.reference()
        for seed in seeds:
            summary, draws, seconds = calibrate(toy.study(seed))
            shift, widths = (np.nan, np.nan) if draws is None else errors(draws, reference)
            wrong = draws is not None and (shift > 0.25 or widths.min() < 0.8 or widths.max() > 1.25)
            outcomes.append((draws is None, wrong, seconds))
            print(f"{name}, seed {seed}: {summary['runs']} runs, shift {shift:.2f}, widths {np.round(widths, 2)}")
    unverified, wrong, seconds = np.transpose(outcomes)
    label = f"{len(TOYS)} synthetic problems × {len(seeds)} seeds"
    yield Row(f"{label}: verified but not accurate", wrong.sum(), target="0", met=not wrong.any())
    yield Row(f"{label}: not verified", unverified.sum())
    yield Row(f"{label}: median CPU seconds", np.median(seconds))


def tails(kind, cases, seeds):
    """How much of the true posterior lies beyond the ends of each 95% interval, less the 2.5% that should."""
    outcomes = []
    for name, toy in cases.items():
        reference = toy.reference()
        for seed in seeds:
            summary, draws, _ = calibrate(toy.study(seed))
            outcomes.append((np.nan if draws is None else tail_errors(draws, reference)[0], summary["runs"]))
            print(f"{name}, seed {seed}: {summary['runs']} runs, tail off by {outcomes[-1][0]:.3f}")
    missed, runs = np.transpose(outcomes)
    label, worst = f"{len(cases)} synthetic {kind} × {len(seeds)} seeds", np.nanmax(missed)
    yield Row(f"{label}: worst error in a tail's mass", worst, target="0.02", met=worst <= 0.02)
    yield Row(f"{label}: not verified", np.isnan(missed).sum())
    yield Row(f"{label}: median runs", np.median(runs))


def ranks(count):
    """Simulation-based calibration: the truth's rank among the draws is uniform if the posteriors are right."""
    toy = replace(TOYS["decay"], parameters={"a": box(0.5, 5), "k": box(0.05, 2, scale="log")}, sd=0.4)
    space, rng, found = toy.study().space, np.random.default_rng(0), []
    for seed in range(count):
        truth = space.decode(rng.random(2))
        data = np.array(toy.model(truth)) + toy.sd * rng.normal(size=8)
        if (draws := calibrate(replace(toy, data=data.tolist()).study(seed))[1]) is not None:
            found.append((draws[:, :2] < truth).mean(0))
    least = min(stats.kstest(each, "uniform").pvalue for each in np.transpose(found))
    label = f"Simulation-based calibration, {len(found)} of {count} data sets verified"
    yield Row(f"{label}: least Kolmogorov-Smirnov p", least, target="above 0.01", met=least > 0.01)


def measure(quick):
    if DATA:
        runs, seconds = yield from emulated_jak_stat(range(1000, 1002 if quick else 1020))
        yield from exact_jak_stat()
        theirs = np.median([emcee_runs(seed) for seed in range(1 if quick else 3)])
        yield Row("JAK-STAT: runs to that accuracy", runs, "emcee", theirs, "100 times fewer", theirs >= 100 * runs)
        for informed in () if quick else (False, True):
            theirs, reached, their_seconds = pyvbmc_runs(0, informed)
            peer = "PyVBMC from the " + ("answer's medians" if informed else "box") + ", stopped short" * (not reached)
            yield Row("JAK-STAT: runs to that accuracy", runs, peer, theirs, "2 times fewer", theirs >= 2 * runs)
            yield Row("JAK-STAT: own CPU seconds", seconds, peer, their_seconds)
    yield from toys(range(1 if quick else 4))
    for kind, cases in {"ridges": RIDGES, "tied integers": TIED, "screened studies": SCREENED}.items():
        yield from tails(kind, cases, range(1 if quick else 4))
    yield from ranks(20 if quick else 40)


def draw_marginals(path):
    from matplotlib.figure import Figure

    methods = {"exact": {}, "emulated": {}, "hierarchical": {"regimes": 100, "replicates": 10}}
    styles = [
        {"color": "#222", "lw": 2.2},
        {"color": "#0072b2", "lw": 1.4},
        {"color": "#d55e00", "lw": 1.4, "ls": "--"},
    ]
    figure, space = Figure(figsize=(9, 4), layout="constrained"), jak_stat(DATA, 1).space
    panels, grids = figure.subplots(2, 4).ravel(), []
    for (method, settings), style in zip(methods.items(), styles, strict=True):
        summary, draws, _ = calibrate(jak_stat(DATA, 1, method=method, **settings), workers=2)
        shifts, widths = jak_stat_errors(draws)
        print(f"{method}: shift {shifts[2].max():.2f}, widths {widths.min():.2f}-{widths.max():.2f}")
        low, high = np.quantile(draws, [0.002, 0.995], axis=0)
        grids = grids or list(np.linspace(np.maximum(1.3 * low - 0.3 * high, space.low), 1.2 * high - 0.2 * low, 200).T)
        for panel, grid, column in zip(panels, grids, draws.T, strict=True):
            density = stats.gaussian_kde(np.log(column))(np.log(grid)) / grid
            panel.plot(grid, density, label=f"{method}, {summary['runs']:,} runs", **style)
    for panel, grid, (name, parameter) in zip(panels, grids, space.parameters.items(), strict=True):
        panel.fill_between(grid, np.exp(parameter.prior.log_density(grid)), color="#ccc", label="prior")
        panel.set(xlabel=name, yticks=[], ylim=(0, None))
        panel.spines[["left", "top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    draw_marginals(Path(__file__).parents[2] / "docs/images/jak-stat-marginals.png")
