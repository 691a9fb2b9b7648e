"""Awkward synthetic studies, and what any study owes its user: an end, its budget, and finite numbers or a reason."""

import warnings
import zlib
from dataclasses import dataclass

import numpy as np
import zarr

import calibra

TIMES = np.arange(8.0)
BOX = {"a": {"bounds": [0.1, 1]}, "b": {"bounds": [0.1, 1]}}


def smooth(a, b, rng):
    return 100 * a * np.exp(-b * TIMES / 2)


def outbreak(a, b, rng):
    """New cases of a chain-binomial epidemic, in spells of four days. It may die out at any time."""
    susceptible, infectious, cases = 1000, 3, []
    for _ in range(4 * len(TIMES)):
        cases.append(rng.binomial(susceptible, 1 - np.exp(-1.5 * a * infectious / 1000)))
        susceptible -= cases[-1]
        infectious += cases[-1] - rng.binomial(infectious, 1 - np.exp(-b))
    return np.reshape(cases, (len(TIMES), 4)).sum(1).astype(float)


def unlucky(a, b, rng):
    """Fails at a fifth of all points, in no pattern."""
    return smooth(a, b, rng) * (np.nan if zlib.crc32(np.array([a, b]).tobytes()) % 5 == 0 else 1)


MODELS = {
    "constant": lambda a, b, rng: np.full(len(TIMES), 5.0),
    "all zero": lambda a, b, rng: np.zeros(len(TIMES)),
    "no effect": lambda a, b, rng: smooth(a, 0.5, rng),
    "only a product": lambda a, b, rng: smooth(a * b, 0.5, rng),
    "steps": lambda a, b, rng: smooth(np.ceil(4 * a) / 4, np.ceil(3 * b) / 3, rng),
    "plateau": lambda a, b, rng: np.minimum(smooth(a, b, rng), 15),
    "huge": lambda a, b, rng: 1e90 * smooth(a, b, rng),
    "tiny": lambda a, b, rng: 1e-90 * smooth(a, b, rng),
    "squares overflow": lambda a, b, rng: 1e160 * smooth(a, b, rng),
    "squares underflow": lambda a, b, rng: 1e-170 * smooth(a, b, rng),
    "explosive": lambda a, b, rng: smooth(a, b, rng) * np.exp(1500 * np.maximum(a - 0.7, 0)),
    "far too large": lambda a, b, rng: 1e60 * smooth(a, b, rng),
    "far too small": lambda a, b, rng: 1e-200 * smooth(a, b, rng),
    "long tail": lambda a, b, rng: smooth(a, b, rng) * np.exp(-9 * TIMES**2),
    "a pole": lambda a, b, rng: smooth(a, b, rng) / (10 * abs(a - 0.55) + 1e-300),
    "failing region": lambda a, b, rng: smooth(a, b, rng) * (np.nan if a + b > 1.1 else 1),
    "mostly failing": lambda a, b, rng: smooth(a, b, rng) * (np.nan if abs(a - 0.5) > 0.1 else 1),
    "failing points": unlucky,
    "random failures": lambda a, b, rng: smooth(a, b, rng) * (np.nan if rng.random() < 0.3 else 1),
    "zero counts": lambda a, b, rng: np.maximum(smooth(a, b, rng) - 25, 0),
    "outbreak": outbreak,
    "rare counts": lambda a, b, rng: rng.poisson(smooth(a, b, rng) / 30).astype(float),
    "wild noise": lambda a, b, rng: smooth(a, b, rng) * np.exp(3 * rng.normal()),
    "an integer": lambda a, b, rng: smooth(a / 6, b, rng),
    "integers": lambda a, b, rng: smooth(a / 6, b / 4, rng),
    "narrow prior": smooth,
    "infinite prior": lambda a, b, rng: smooth(a + 0.5, b, rng),
    "on a bound": smooth,
    "exact data": smooth,
}
PARAMETERS = {
    "narrow prior": BOX | {"a": {"bounds": [0.1, 1], "prior": {"kind": "normal", "mean": 0.9, "sd": 1e-7}}},
    "infinite prior": BOX | {"a": {"bounds": [0, 1], "prior": {"kind": "beta", "a": 0.5, "b": 0.5}}},
    "an integer": BOX | {"a": {"bounds": [1, 6], "integer": True}},
    "integers": {"a": {"bounds": [1, 6], "integer": True}, "b": {"bounds": [1, 3], "integer": True}},
}
TRUTHS = {"an integer": (3, 0.5), "integers": (3, 2), "on a bound": (1.2, 0.05), "infinite prior": (0, 0.5)}
LIKELIHOODS = {
    "gaussian": {"plugin": "gaussian"},
    "known sd": {"plugin": "gaussian"},
    "log": {"plugin": "gaussian", "scale": "log"},
    "proportional": {"plugin": "gaussian", "noise": "proportional"},
    "student-t": {"plugin": "student-t"},
    "random-effects": {"plugin": "random-effects"},
    "poisson": {"plugin": "poisson"},
    "negative-binomial": {"plugin": "negative-binomial"},
}
STAGES = {
    "sensitivity": {"sensitivity": {"max_runs": 40, "fix_below": 0.05}, "fit": {"max_runs": 30}},
    "validation": {"fit": {"max_runs": 40}, "validation": {"splits": 4, "max_runs": 8}},
    "starved fit": {"fit": {"max_runs": 2}, "validation": {"splits": 2, "max_runs": 2}},
    "starved sensitivity": {"sensitivity": {"runs": 3}},
    "starved posterior": {"posterior": {"max_runs": 26}},
    "bayesian": {"fit": {"optimizer": "bayesian", "max_runs": 20}},
    "multistart": {"fit": {"optimizer": "multistart", "max_runs": 60}},
    "pisaa": {"fit": {"optimizer": "pisaa", "max_runs": 60}},
    "emulated": {"posterior": {"max_runs": 150}},
    "discrepancy": {"posterior": {"max_runs": 100, "discrepancy": {"additive": True, "multiplicative": True}}},
    "exact": {"posterior": {"method": "exact", "max_evaluations": 60_000}},
    "hierarchical": {"posterior": {"method": "hierarchical", "max_runs": 150, "replicates": 3}},
}
MAY_HOLD_NAN = {"objective", "profile_rise", "check_real", "check_emulated", "predicted_sd"}
"""There it stands for a failed run, or for a point of which no emulator spoke."""


@dataclass(frozen=True)
class Case:
    model: str
    likelihood: str
    stages: str
    seed: int

    def _data(self):
        rng = np.random.default_rng(self.seed)
        truth = TRUTHS.get(self.model) or rng.uniform(0.42, 0.54, 2)
        clean = MODELS[self.model](*truth, rng)
        if np.isnan(clean).any() or self.model.startswith("far too"):
            clean = smooth(*truth, rng)
        size = clean.max() or 1.0
        exact = self.model in ("exact data", "long tail")
        if self.likelihood in ("poisson", "negative-binomial"):
            values = np.round(clean) if exact or size > 1e15 else rng.poisson(clean)
        else:
            values = clean + (0 if exact else 0.03 * size) * rng.normal(size=len(clean))
        if self.likelihood == "log":
            values = np.maximum(values, 1e-3 * size)
        table = {"output": ["y"] * len(TIMES), "time": TIMES.tolist(), "value": values.tolist()}
        if self.likelihood == "known sd":
            table["sd"] = [0.03 * size] * len(TIMES)
        if self.likelihood == "random-effects":
            table["group"] = ["first", "second"] * (len(TIMES) // 2)
        return {"table": table}

    def study(self, **stages):
        model = MODELS[self.model]
        stochastic = self.model in ("random failures", "outbreak", "rare counts", "wild noise")

        def simulate(parameters, context):
            return {"time": TIMES, "y": model(parameters["a"], parameters["b"], context.rng if stochastic else None)}

        return calibra.Study(
            simulator=simulate,
            parameters=PARAMETERS.get(self.model, BOX),
            data=self._data(),
            likelihood=LIKELIHOODS[self.likelihood],
            seed=self.seed,
            **(stages or STAGES[self.stages]),
        )

    def faults(self, store):
        """Run the study, and list what it owes its user. An exception that is no stated reason passes through."""
        study = self.study()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            try:
                result = calibra.run(study, store=store, workers=1)
            except (calibra.InputError, calibra.StudyError):
                result = None
        found = {f"{each.filename}:{each.lineno}: {each.message}" for each in caught if each.category is RuntimeWarning}
        budgets = {name: stage.budget(study.space) for name, stage in study.stages.items()}
        for stage, budget in budgets.items() if result else ():
            found |= {f"{stage}: {fault}" for fault in _faults_of(result, stage, budget)}
        return sorted(found)


def _faults_of(result, stage, budget):
    summary, dataset = result.summary()[stage], result.dataset(stage)
    runs = max(dataset.attrs["runs"], int((result.runs["stage"] == stage).sum()))
    if runs > budget:
        yield f"{runs} runs on a budget of {budget}"
    if stage == "posterior" and not summary["verified"]:
        if not summary["reason"] or "nan" in summary["reason"].split():
            yield f"the reason is {summary['reason']}"
        return
    if not np.isfinite(list(_numbers(dict(zarr.open_group(result.store, mode="r")[stage].attrs)))).all():
        yield "a figure is not finite"
    for name, values in dataset.variables.items():
        if values.dtype.kind == "f" and name not in MAY_HOLD_NAN and not np.isfinite(values).all():
            yield f"{name} is not finite"


def _numbers(nested):
    if isinstance(nested, float):
        yield nested
    elif isinstance(nested, dict | list):
        for each in nested.values() if isinstance(nested, dict) else nested:
            yield from _numbers(each)


def cases(seed):
    """Each model under each choice of stages, in a random order, with likelihoods taken in turn."""
    rng = np.random.default_rng(seed)
    pairs = [(model, stages) for model in MODELS for stages in STAGES]
    likelihoods = np.resize(rng.permutation(list(LIKELIHOODS)), len(pairs))
    found = [Case(model, str(each), stages, seed) for (model, stages), each in zip(pairs, likelihoods, strict=True)]
    return [found[row] for row in rng.permutation(len(found))]
