"""Synthetic studies with a right model and right noise, fitted and examined without the engine."""

import zlib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

import calibra
from calibra.numerics import levenberg_marquardt
from calibra_fit import examine
from calibra_likelihoods import Gaussian, NegativeBinomial, Poisson, RandomEffects, StudentTLikelihood

SPACE = calibra.Space(
    {name: calibra.Parameter(bounds=bounds) for name, bounds in {"a": (1, 60), "k": (0.02, 2), "c": (0.1, 9)}.items()}
)
TRUTH = SPACE.encode(np.array([20.0, 0.4, 2.0]))
DEFAULT = type(calibra.Study(simulator=lambda p: {"y": 0}, parameters={"a": {"bounds": [0, 1]}}).likelihood)


class Design:
    """A decay to a floor, at `count` values. Each output has its own size, and each condition its own rate."""

    def __init__(self, count, outputs=1, conditions=1, replicates=1, groups=0):
        times = np.linspace(0, 10, count // (outputs * conditions * replicates))
        grid = np.meshgrid(range(outputs), range(conditions), times, range(replicates), indexing="ij")
        output, condition, self.time, _ = (each.ravel() for each in grid)
        self.size, self.rate, count = 1.0 + output % 7, 1 + condition % 5 / 4, len(output)
        rows = zip(output.tolist(), condition.tolist(), self.time.tolist(), strict=True)
        self.group = np.arange(count) % max(groups, 1)
        self.blank = calibra.Observations(
            cell=tuple(calibra.Cell(f"y{o}", f"c{c}" if conditions > 1 else None, t) for o, c, t in rows),
            value=np.zeros(count),
            sd=np.full(count, np.nan),
            group=tuple(f"g{each}" if groups else None for each in self.group),
            censored=np.zeros(count, np.intp),
            row=np.arange(count) + 2,
        )
        self.first = np.unique(self.blank.index, return_index=True)[1]
        self.truth = self.model(TRUTH)

    def model(self, x):
        a, k, c = SPACE.decode(x)
        return self.size * (a * np.exp(-k * self.rate * self.time) + c)

    def fit(self, likelihood, value, seed=0, **fields):
        """The arguments of `examine`."""
        loss = likelihood.bind(replace(self.blank, value=value, **fields))
        objective = calibra.Objective(SPACE, loss)

        def outputs(x):
            y = loss.transform(self.model(x)[self.first])
            steps = 1e-7 * np.diag(np.where(x > 0.5, -1, 1))
            return y, np.array([(loss.transform(self.model(x + h)[self.first]) - y) / h.sum() for h in steps]).T

        def quadratics(x):
            return tuple(np.array([each]) for each in objective.quadratic(x[0], *outputs(x[0])))

        x = levenberg_marquardt(quadratics, TRUTH[None], tolerance=1e-4)[0][0]
        y, jacobian = outputs(x)

        def seed_of(key):
            return zlib.crc32(f"{seed} {key}".encode())

        context = SimpleNamespace(loss=loss, likelihood=likelihood, space=SPACE, noisy=False, seed=seed_of)
        context.rng = lambda key: np.random.default_rng(seed_of(key))
        return context, x, y, jacobian, loss.noise_model(y, jacobian)

    def failures(self, likelihood, value, seed=0, **fields):
        """The text of each check that fails, by name."""
        found = examine(*self.fit(likelihood, value, seed, **fields))["residual_tests"]
        return {each.name: each.text for each in found if each.passed is False}


def drifting(rng, count, correlation):
    from scipy.signal import lfilter

    steps = rng.normal(size=count) * np.r_[1, np.full(count - 1, (1 - correlation**2) ** 0.5)]
    return lfilter([1], [1, -correlation], steps)


def _normal(design, rng):
    return design.truth + 0.3 * design.size * rng.normal(size=len(design.truth))


def _drifts(design, rng):
    """Replicates share the drift, and each has noise of its own as well."""
    own = 0.2 * rng.normal(size=len(design.truth)) if len(design.first) < len(design.truth) else 0
    return design.truth + 0.3 * drifting(rng, len(design.first), 0.6)[design.blank.index] + own


def _censored(design, rng):
    value, limit = _normal(design, rng), 3 * design.size
    return Gaussian(), np.maximum(value, limit), {"censored": -(value < limit).astype(np.intp)}


def _grouped(design, rng):
    return RandomEffects(), _normal(design, rng) + 0.5 * rng.normal(size=design.group.max() + 1)[design.group], {}


NOISES = {
    "plain": lambda d, rng: (DEFAULT(), _normal(d, rng), {}),
    "stated sd": lambda d, rng: (DEFAULT(), _normal(d, rng), {"sd": 0.3 * d.size}),
    "t(3)": lambda d, rng: (DEFAULT(), d.truth + 0.2 * rng.standard_t(3, len(d.truth)), {}),
    "growing": lambda d, rng: (DEFAULT(), d.truth * np.exp(0.1 * rng.normal(size=len(d.truth))), {}),
    "drifting": lambda d, rng: (DEFAULT(), _drifts(d, rng), {}),
    "gaussian": lambda d, rng: (Gaussian(), _normal(d, rng), {}),
    "proportional": lambda d, rng: (Gaussian(noise="proportional"), rng.normal(d.truth, 0.2 * d.truth), {}),
    "student-t": lambda d, rng: (StudentTLikelihood(), d.truth + 0.2 * rng.standard_t(4, len(d.truth)), {}),
    "censored": _censored,
    "poisson": lambda d, rng: (Poisson(), 1.0 * rng.poisson(d.truth), {}),
    "negative-binomial": lambda d, rng: (NegativeBinomial(), 1.0 * rng.negative_binomial(5, 5 / (5 + d.truth)), {}),
    "random-effects": _grouped,
}
"""Each gives a likelihood, the values, and other fields of the observations."""

LAYOUTS = {
    20: [{}, {"outputs": 2}, {"conditions": 4}, {"replicates": 2}],
    500: [{}, {"outputs": 25}, {"outputs": 2, "conditions": 25}, {"replicates": 5}],
    50_000: [{}, {"outputs": 50}, {"outputs": 2, "conditions": 500}, {"replicates": 10}],
}


def sound_failures(count, noise, studies, seed=0):
    """The failed checks of each of so many studies, which take the layouts in turn."""
    groups = 4 * (noise == "random-effects")
    designs = [Design(count, **layout, groups=groups) for layout in LAYOUTS[count][:studies]]
    for study in range(studies):
        design = designs[study % len(designs)]
        likelihood, value, fields = NOISES[noise](design, np.random.default_rng([seed, count, study]))
        yield design.failures(likelihood, value, study, **fields)
