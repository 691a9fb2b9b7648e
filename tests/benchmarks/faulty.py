"""Synthetic studies with a fault that makes the answer wrong. None may pass every check.

Each takes a generator and a scratch folder, and gives a study.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import calibra

FAULTY = {}
DECAY = {"a": {"bounds": [1, 100]}, "k": {"bounds": [0.01, 3], "scale": "log"}}


def faulty(build):
    FAULTY[build.__name__] = build
    return build


def series(model, parameters, time, columns, **tables):
    """A fit of `model(p, time)`, which gives the output y or a dict of outputs, to these columns."""

    def simulate(p):
        outputs = model(p, time)
        return {"time": time} | (outputs if isinstance(outputs, dict) else {"y": outputs})

    data = {
        "table": {"time": time.tolist()}
        | {name: np.broadcast_to(each, time.shape).tolist() for name, each in columns.items()}
    }
    return calibra.Study(simulator=simulate, parameters=parameters, data=data, **({"fit": {}} | tables))


def decay(p, time):
    return p["a"] * np.exp(-p["k"] * time)


def decaying(rng, count, sd=0.3):
    time = np.linspace(0, 10, count)
    return time, 20 * np.exp(-0.3 * time) + sd * rng.normal(size=count)


@faulty
def missing_value_code(rng, folder):
    time, y = decaying(rng, 12)
    y[rng.integers(12)] = -999
    return series(decay, DECAY, time, {"y": y})


@faulty
def zeros_for_missing_values(rng, folder):
    time = np.linspace(0, 10, 200)
    y = np.where(rng.random(200) < 0.3, 0, 80 * np.exp(-0.03 * time) + rng.normal(size=200))
    return series(decay, DECAY, time, {"y": y})


@faulty
def parameter_never_reaches_the_model(rng, folder):
    time, y = decaying(rng, 30)
    return series(lambda p, t: p["a"] * np.exp(-0.27 * t), DECAY, time, {"y": y})


@faulty
def only_ratios_are_known(rng, folder):
    time, y = decaying(rng, 30)
    parameters = {name: {"bounds": [0.1, 100], "scale": "log"} for name in ("dose", "volume", "clearance", "mass")}

    def model(p, t):
        return p["dose"] / p["volume"] * np.exp(-p["clearance"] / p["mass"] * t)

    return series(model, parameters, time, {"y": y})


@faulty
def wall_of_failed_runs(rng, folder):
    def model(p, t):
        if p["k"] > 0.28:
            raise calibra.RunFailedError("the solver diverged")
        return decay(p, t)

    time, y = decaying(rng, 30)
    return series(model, DECAY, time, {"y": y})


@faulty
def sd_five_times_too_small(rng, folder):
    time, y = decaying(rng, 11, sd=0.5)
    return series(decay, DECAY, time, {"y": y, "sd": 0.1})


@faulty
def sd_in_percent(rng, folder):
    time, y = decaying(rng, 40, sd=0.05)
    return series(decay, DECAY, time, {"y": y, "sd": 5.0})


@faulty
def drifting_noise_named_independent(rng, folder):
    time, y = decaying(rng, 300, sd=0)
    return series(
        decay,
        DECAY,
        time,
        {"y": y + lfilter([0.13], [1, -0.9], rng.normal(size=300))},
        likelihood={"plugin": "gaussian"},
    )


@faulty
def one_phase_for_two(rng, folder):
    time = np.linspace(0, 10, 60)
    y = 12 * np.exp(-1.5 * time) + 8 * np.exp(-0.15 * time) + 0.2 * rng.normal(size=60)
    return series(decay, DECAY, time, {"y": y})


def _chain(p, time):
    return {"parent": decay(p, time), "product": p["a"] - decay(p, time)}


@faulty
def one_output_in_other_units(rng, folder):
    time, parent = decaying(rng, 15)
    product = (20 - 20 * np.exp(-0.3 * time) + 0.3 * rng.normal(size=15)) * 1000
    return series(_chain, DECAY, time, {"parent": parent, "product": product})


@faulty
def swapped_columns(rng, folder):
    time, parent = decaying(rng, 25)
    product = 20 - 20 * np.exp(-0.3 * time) + 0.3 * rng.normal(size=25)
    return series(_chain, DECAY, time, {"parent": product, "product": parent})


@faulty
def wrong_basin(rng, folder):
    """The bounds leave out the true frequency, so every basin is a wrong one."""
    time = np.linspace(0, 20, 120)
    parameters = {"a": {"bounds": [-5, 5]}, "w": {"bounds": [0.5, 2]}}
    y = 2 * np.sin(3.1 * time) + 0.3 * rng.normal(size=120)
    return series(lambda p, t: p["a"] * np.sin(p["w"] * t), parameters, time, {"y": y})


@faulty
def time_shift(rng, folder):
    def pulse(p, t):
        return p["a"] * t * np.exp(-p["k"] * t)

    time = np.linspace(0, 12, 40)
    y = pulse({"a": 10, "k": 0.5}, np.maximum(time - 0.5, 0)) + 0.2 * rng.normal(size=40)
    return series(pulse, DECAY, time, {"y": y})


@faulty
def overdispersed_counts_named_poisson(rng, folder):
    time = np.linspace(0, 10, 40)
    counts = rng.negative_binomial(4, 4 / (4 + 70 * np.exp(-0.2 * time)))
    return series(decay, DECAY, time, {"y": counts}, likelihood={"plugin": "poisson"})


@faulty
def petab_problem_without_its_supply(rng, folder):
    sys.path.insert(0, str(Path(__file__).parents[1] / "petab_problems"))
    from building import TABLES, relaxed, write_problem

    from calibra.study.loading import load_study

    time = np.linspace(0.2, 8, 24)
    values = relaxed(1, 0.2, time) + 0.02 * rng.normal(size=24)
    rows = [f"a|c|{when}|{value}" for when, value in zip(time, values, strict=True)]
    tables = {
        "measurements": "\n".join(["observableId|simulationConditionId|time|measurement", *rows]),
        "observables": "observableId|observableFormula|noiseFormula\na|A|sigma",
        "parameters": TABLES["parameters"] + "\nsigma|log10|0.001|10|0.1|1",
    }
    return load_study(write_problem(folder, **tables))


class LeastSquares(calibra.Likelihood):
    """An outsider's likelihood with the two required methods, and no more."""

    def bind(self, observations):
        return _LeastSquaresLoss(
            observations, nuisance=calibra.Space({"sd": calibra.Parameter(bounds=(1e-3, 1e3), scale="log")})
        )


class _LeastSquaresLoss(calibra.Loss):
    def value(self, y, nuisance):
        return (0.5 * (self.residuals(y, nuisance) / nuisance) ** 2 + np.log(nuisance * np.sqrt(2 * np.pi))).sum(-1)

    def slope(self, y, nuisance):
        to_cells = np.eye(len(self.cells))[self.observations.index]
        return -(self.residuals(y, nuisance) / nuisance**2) @ to_cells, to_cells.sum(0) / nuisance**2


@faulty
def outsiders_likelihood_with_growing_noise(rng, folder):
    time, y = decaying(rng, 80, sd=0)
    return series(decay, DECAY, time, {"y": y * (1 + 0.1 * rng.normal(size=80))}, likelihood=LeastSquares())


def failed_checks(name, seed, folder):
    """The text of each check that the study fails, by name."""
    study = FAULTY[name](np.random.default_rng(seed), folder)
    try:
        checks = calibra.run(study, store=folder / "study.zarr", workers=1).summary()["checks"]
    except calibra.InputError as error:
        return {"refused": str(error)}
    return {check["name"]: check["text"] for check in checks if not check["passed"]}
