"""calibra's default fit and its peers, each run on a case until it comes near the best or its budget is spent."""

import logging
import os
import tempfile
import warnings
from contextlib import chdir, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import problems
from scipy.optimize import least_squares

import calibra
from calibra_gp import StudentT
from calibra_search.trust_region import TrustRegion

WORKERS = 8
NEAR = 0.5
"""In log-likelihood. A run that is this near to the best known is a hit, and a fit that is, is right."""


class FinishedError(Exception):
    """Ends a method from inside its objective."""


class Meter:
    """Counts the runs, and rounds of runs, that a method makes."""

    def __init__(self, case, budget, within=NEAR):
        self.case, self.budget, self.within = case, budget, within
        self.dimensions = len(case.space)
        self.runs = self.rounds = 0
        self.gap, self.gaps = np.inf, []
        self.from_centre = False
        self._worst, self._worst_residuals = None, None

    def round(self, x):
        values, y = self.case.run(x)
        self.runs, self.rounds = self.runs + len(x), self.rounds + 1
        self.gaps.extend(values - self.case.best)
        self.gap = np.nanmin([self.gap, *(values - self.case.best)])
        if self.gap <= self.within or self.runs >= self.budget:
            raise FinishedError
        return values, y

    def residuals(self, x):
        """(k, m). The peers cannot take a failure, so it counts as twice the worst residuals so far."""
        values, y = self.round(np.clip(x, 0, 1))
        residuals = self.case.residuals(y)
        for value, row in zip(values, residuals, strict=True):
            if np.isfinite(value) and (self._worst is None or value > self._worst):
                self._worst, self._worst_residuals = value, row.copy()
        residuals[np.isnan(values)] = 1e3 if self._worst is None else 2 * self._worst_residuals
        return residuals

    def cost(self, x):
        """The logarithm of the sum of squares, which suits scalar methods far better than the sum."""
        return float(np.log(np.sum(self.residuals(np.reshape(x, (1, -1))) ** 2)))


def metered(method, case, seed, budget, within=NEAR):
    """The meter, once the method has ended."""
    meter = Meter(case, budget, within)
    logging.disable(logging.CRITICAL)
    with suppress(FinishedError), warnings.catch_warnings(action="ignore"):
        method(meter, seed)
    return meter


def trust_region(meter, seed, batch=1):
    problem = calibra.Problem(meter.case.space, meter.budget, meter.case.objective)
    search = TrustRegion().start(problem, calibra.SearchContext(seed, batch, StudentT()))
    while len(x := search.ask(batch, np.empty((0, meter.dimensions)))):
        search.tell(calibra.Evaluations(x, *meter.round(x), np.arange(meter.runs - len(x), meter.runs)))


def _starts(meter, seed, centre):
    rng = np.random.default_rng(seed)
    if centre:
        yield np.full(meter.dimensions, 0.5)
    while True:
        yield rng.random(meter.dimensions)


def dfols(meter, x):
    import dfols

    bounds = np.zeros(meter.dimensions), np.ones(meter.dimensions)
    slow = {"slow.thresh_for_slow": 1e-3, "slow.max_slow_iters": 2 * meter.dimensions}  # Leaves a poor basin sooner.
    options = {"rhobeg": 0.1 if meter.from_centre else 0.25, "rhoend": 1e-4, "maxfun": meter.budget}
    with suppress(np.linalg.LinAlgError):  # It breaks down on huge residuals, and then starts again.
        dfols.solve(lambda x: meter.residuals(x[None])[0], x, bounds=bounds, user_params=slow, **options)


def _differences(x):
    steps = np.where(x > 0.5, -1e-6, 1e-6)
    return x + np.diag(steps), steps[:, None]


def scipy(meter, x):
    last = {}

    def residuals(x):
        last["residuals"] = meter.residuals(x[None])[0]
        return last["residuals"]

    def jacobian(x):
        moved, steps = _differences(x)
        return ((meter.residuals(moved) - last["residuals"]) / steps).T

    least_squares(residuals, x, jacobian, bounds=(0, 1), ftol=1e-3, gtol=None)


_DAKOTA = """
environment output_file '{null}'
method nl2sol output silent convergence_tolerance 1e-3 max_iterations 1000 max_function_evaluations {budget}
variables continuous_design {d} initial_point {start} lower_bounds {d}*0 upper_bounds {d}*1
interface python analysis_drivers 'terms' deactivate restart_file
responses calibration_terms {m} numerical_gradients method_source vendor fd_step_size 1e-6 no_hessians
"""


@contextmanager
def _silenced():
    """NL2SOL's Fortran writes to the standard output, whatever Dakota is told."""
    kept = os.dup(1)
    with Path(os.devnull).open("w") as null:
        os.dup2(null.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def nl2sol(meter, x):
    from dakota.environment import study

    count, finished = len(meter.case.data), []

    def terms(asked):
        # An exception cannot pass through Dakota, but residuals of zero end its descent.
        if not finished:
            try:
                return {"fns": meter.residuals(np.array([asked["cv"]]))[0]}
            except FinishedError as error:
                finished.append(error)
        return {"fns": np.zeros(count)}

    text = _DAKOTA.format(null=os.devnull, budget=meter.budget, d=len(x), m=count, start=" ".join(map(str, x)))
    with tempfile.TemporaryDirectory() as folder, chdir(folder), _silenced():
        study(callbacks={"terms": terms}, input_string=text).execute()
    if finished:
        raise finished[0]


def restarted(descend, meter, seed, centre=False, agreeing=np.inf):
    """Descents from one start after another, until so many have ended within 0.5 of the best of them."""
    np.random.seed(seed)  # noqa: NPY002 - DFO-LS draws from the global generator.
    meter.from_centre, ends = centre, []
    for x in _starts(meter, seed, centre):
        before = len(meter.gaps)
        descend(meter, x)
        ends.append(np.nanmin([np.inf, *meter.gaps[before:]]))
        if np.sum(np.array(ends) < min(ends) + NEAR) >= agreeing:
            return


def scipy_parallel(meter, seed, workers=WORKERS):
    """From the best of one round, centre included. Spare workers start on each trial point's Jacobian."""
    last = {}

    def rounds(x):
        return np.vstack([meter.residuals(x[first : first + workers]) for first in range(0, len(x), workers)])

    def residuals(x):
        last["residuals"] = rounds(np.vstack([x, _differences(x)[0][: workers - 1]]))
        return last["residuals"][0]

    def jacobian(x):
        (moved, steps), known = _differences(x), last["residuals"]
        if len(moved) >= workers:
            known = np.vstack([known, rounds(moved[workers - 1 :])])
        return ((known[1:] - known[0]) / steps).T

    starts = _starts(meter, seed, centre=True)
    while True:
        x = np.array([next(starts) for _ in range(workers)])
        least_squares(
            residuals, x[np.sum(rounds(x) ** 2, axis=1).argmin()], jacobian, bounds=(0, 1), ftol=1e-3, gtol=None
        )


def cma(meter, seed):
    import cma

    options = {"bounds": [0, 1], "seed": seed + 1, "verbose": -9, "verb_log": 0, "tolfun": 1e-4}
    starts = _starts(meter, seed, centre=True)
    cma.fmin2(meter.cost, lambda: next(starts), 0.25, options, restarts=9)


def pybads(meter, seed):
    from pybads import BADS

    low, high = np.zeros(meter.dimensions), np.ones(meter.dimensions)
    options = {"display": "off", "random_seed": seed, "uncertainty_handling": False, "max_fun_evals": meter.budget}
    for x in _starts(meter, seed, centre=True):
        BADS(meter.cost, x, low, high, low + 0.05, high - 0.05, options=dict(options)).optimize()


def botorch(meter, seed):
    import torch
    from botorch.acquisition import LogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    d = meter.dimensions
    x = torch.vstack([torch.full((1, d), 0.5), torch.quasirandom.SobolEngine(d, True, seed).draw(2 * d)]).double()
    y = torch.tensor([[-meter.cost(each.numpy())] for each in x], dtype=torch.double)
    bounds = torch.tensor([[0.0] * d, [1.0] * d], dtype=torch.double)
    while True:
        model = SingleTaskGP(x, y, torch.full_like(y, 1e-6))
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        new, _ = optimize_acqf(LogExpectedImprovement(model, y.max()), bounds, q=1, num_restarts=5, raw_samples=256)
        x, y = torch.vstack([x, new]), torch.vstack([y, y.new_tensor([[-meter.cost(new[0].numpy())]])])


DESCENTS = {"DFO-LS": dfols, "scipy": scipy, "NL2SOL": nl2sol}
METHODS = {
    "calibra": trust_region,
    **{f"{name}, random": partial(restarted, descend) for name, descend in DESCENTS.items()},
    **{f"{name}, centre": partial(restarted, descend, centre=True) for name, descend in DESCENTS.items()},
    "cma": cma,
    "PyBADS": pybads,
    "BoTorch": botorch,
    "calibra, 8 workers": partial(trust_region, batch=WORKERS),
    "parallel Jacobian": scipy_parallel,
}


def _cost(method, name, seed, budget):
    problem = problems.case(name, seed)
    if method == "8 DFO-LS starts":  # Each worker restarts on its own, and one starts at the centre.
        rounds = np.inf
        for worker in range(WORKERS):
            limit = min(rounds, budget // WORKERS)
            meter = metered(partial(restarted, dfols, centre=not worker), problem, WORKERS * seed + worker, limit)
            rounds = meter.runs if meter.gap <= meter.within else rounds
        return rounds
    meter = metered(METHODS[method], problem, seed, budget)
    if meter.gap > meter.within:
        return np.inf
    return meter.rounds if method in ("calibra, 8 workers", "parallel Jacobian") else meter.runs


def cost(method, name, seed, budget):
    """The runs, or with 8 workers the rounds, to the first hit; infinite if the method makes none."""
    return (_cost if method.startswith("calibra") else _kept(_cost))(method, name, seed, budget)


def _kept(function):
    """The peers take most of the time, so their counts are kept in the folder CALIBRA_PEER_CACHE if that is set."""
    return joblib.Memory(os.environ.get("CALIBRA_PEER_CACHE"), verbose=0).cache(function)


class Ending(NamedTuple):
    """How a whole fit went."""

    runs: int
    first_hit: float
    gap: float
    converged: bool
    failed: int

    @classmethod
    def of(cls, gaps, converged):
        """From each run's height above the best known fit, in order."""
        gaps = np.array(gaps)
        first_hit = np.argmax(gaps <= NEAR) + 1 if (gaps <= NEAR).any() else np.inf
        return cls(len(gaps), first_hit, np.nanmin([np.inf, *gaps]), converged, int(np.isnan(gaps).sum()))


def _peer_fit(peer, name, seed, budget, agreeing):
    method = partial(restarted, DESCENTS[peer], centre=True, agreeing=agreeing)
    meter = metered(method, problems.case(name, seed), seed, budget, within=-np.inf)
    return Ending.of(meter.gaps, meter.runs < budget)


def peer_fit(peer, name, seed, budget, agreeing):
    """From the centre, and then from random points until so many descents agree."""
    return _kept(_peer_fit)(peer, name, seed, budget, agreeing)


def whole_fit(case, seed):
    """`calibra.run` with the default fit, standard errors included; and the names of its failed checks."""
    cells, model = case.objective.loss.observations.cell, case.simulate
    outputs = list(dict.fromkeys(cell.output for cell in cells))

    def simulate(parameters):
        with np.errstate(all="ignore"):
            series = np.reshape(model(np.array(list(parameters.values()))), (len(outputs), -1))
        return {"time": np.arange(series.shape[1]), **dict(zip(outputs, series, strict=True))}

    table = {"output": [cell.output for cell in cells], "time": [cell.time for cell in cells], "value": case.data}
    study = calibra.Study(
        seed=seed,
        simulator=simulate,
        parameters=case.space.parameters,
        data={"table": table if case.sd is None else table | {"sd": case.sd}},
        likelihood={"plugin": "gaussian", "scale": case.scale},
        fit={},
    )
    with tempfile.TemporaryDirectory() as folder:
        result = calibra.run(study, store=Path(folder) / "fit.zarr", workers=1)
        summary, runs = result.summary(), result.runs
        values = np.transpose([runs[name].to_numpy() for name in case.space.names])
    ending = Ending.of(case.run(case.space.encode(values))[0] - case.best, summary["fit"]["stopped"] == "converged")
    return ending, [check["name"] for check in summary["checks"] if not check["passed"]]
