"""Synthetic problems whose posteriors are known by quadrature, and the JAK-STAT problem with its reference."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

import calibra

LEVELS = [0.025, 0.25, 0.5, 0.75, 0.975]
JAK_STAT = {
    "k1": [1.547, 1.801, 1.956, 2.132, 2.540, 0.126],
    "k2": [0.1279, 0.3815, 0.6982, 1.260, 3.282, 0.845],
    "k3": [0.07647, 0.08911, 0.09756, 0.1082, 0.1359, 0.147],
    "k4": [0.1552, 0.1713, 0.1824, 0.1982, 0.2487, 0.119],
    "k5": [0.005634, 0.006342, 0.006777, 0.007259, 0.008363, 0.101],
    "k6": [0.004192, 0.004685, 0.004986, 0.005322, 0.006100, 0.096],
    "tau": [1.184, 2.557, 3.272, 3.856, 4.752, 0.358],
    "u1_0": [161.4, 184.5, 196.6, 208.9, 232.4, 0.093],
}
"""The quantiles at LEVELS and the sd of the logarithm, from four chains of 250,000 draws of another sampler."""


def jak_stat(folder, seed, **posterior):
    simulator = {"plugin": "jak-stat", "forcing": folder / "swameye" / "epor.csv"}
    return calibra.Study(simulator=simulator, data=folder / "swameye/measurements.csv", seed=seed, posterior=posterior)


def jak_stat_errors(draws):
    """Of draws (n, 8): each quantile's error in sds (5, 8), and the ratios of the 95% intervals' widths, on logs."""
    reference, found = np.array(list(JAK_STAT.values())).T, np.log(np.quantile(draws, LEVELS, axis=0))
    return np.abs(found - np.log(reference[:5])) / reference[5], np.ptp(found, axis=0) / np.ptp(
        np.log(reference[:5]), 0
    )


def draws_of(result):
    """(n, parameters), the likelihood's own last."""
    draws = result.dataset("posterior")["draws"].to_numpy()
    return draws.reshape(-1, draws.shape[2])


@dataclass(frozen=True)
class Toy:
    """`model` maps values (d, ...) to a list of outputs. `noise` draws the simulator's own. No `sd`: it is unknown."""

    model: Callable
    parameters: dict
    data: list
    sd: float | None
    noise: Callable | None = None
    covariance: Callable | None = field(default=None, repr=False)
    """The covariance (..., m, m) of that noise, at values (d, ...)."""

    def study(self, seed=0, **posterior):
        model, noise, names = self.model, self.noise, list(self.parameters)

        def simulate(parameters, context):
            values = np.array([parameters[name] for name in names], dtype=float)
            y = np.array(model(values))
            return {"time": np.arange(len(y)), "y": y if noise is None else y + noise(values, context.rng)}

        count = len(self.data)
        table = {"output": ["y"] * count, "time": list(range(count)), "value": list(self.data)}
        table |= {} if self.sd is None else {"sd": [self.sd] * count}
        data = {"table": table}
        return calibra.Study(simulator=simulate, parameters=self.parameters, data=data, seed=seed, posterior=posterior)

    def reference(self, count=20_000):
        """Draws (count, d) from the posterior on a fine grid. Unknown noise is integrated in closed form."""
        space, rng = self.study().space, np.random.default_rng(0)
        x = rng.random((1_500_000 if self.noise is None else 60_000, len(space)))
        values = space.decode(x).T
        with np.errstate(all="ignore"):
            misfit = np.stack(np.broadcast_arrays(*self.model(values)), axis=-1) - self.data
        if self.sd is None:
            logs = -len(self.data) / 2 * np.log((misfit**2).sum(1))
        elif self.noise is None:
            logs = -(misfit**2).sum(1) / (2 * self.sd**2)
        else:
            total = self.covariance(values) + self.sd**2 * np.eye(len(self.data))
            squares = (misfit * np.linalg.solve(total, misfit[..., None])[..., 0]).sum(1)
            logs = -(squares + np.linalg.slogdet(total)[1]) / 2
        weights = np.exp(np.nan_to_num(logs - np.nanmax(logs), nan=-np.inf) + space.log_densities(x).sum(1))
        return values.T[rng.choice(len(x), count, p=weights / weights.sum())]


def errors(draws, reference):
    """The worst error of a mean in reference sds, and the ratios of the widths of the 90% intervals."""
    draws = draws[:, : reference.shape[1]]
    widths = [np.ptp(np.quantile(each, [0.05, 0.95], axis=0), axis=0) + 1e-12 for each in (draws, reference)]
    return (np.abs(draws.mean(0) - reference.mean(0)) / (reference.std(0) + 1e-12)).max(), widths[0] / widths[1]


def box(low, high, **more):
    return {"bounds": [low, high], **more}


def _noisy(truth, sd):
    return (np.array(truth) + sd * np.random.default_rng(5).normal(size=len(truth))).tolist()


def _decay(v):
    return [v[0] * np.exp(-v[1] * t) for t in range(8)]


def _two_rates(v):
    return [np.exp(-v[0] * t) + np.exp(-v[1] * t) for t in (0.2, 0.5, 1, 2, 4, 8)]


def _wave(v):
    return [v[0] * np.sin(v[1] * t) for t in (1, 2, 3)]


_STEPS = np.arange(1, 7)
TOYS = {
    "decay": Toy(_decay, {"a": box(0.1, 10), "k": box(0.01, 3, scale="log")}, _noisy(_decay([4, 0.4]), 0.2), 0.2),
    "unknown noise": Toy(_decay, {"a": box(0.1, 10), "k": box(0.01, 3)}, _noisy(_decay([4, 0.4]), 0.2), None),
    "banana": Toy(lambda v: [v[0] / 10, v[1] - v[0] ** 2], {"a": box(-4, 4), "b": box(-3, 12)}, [0, 0], 0.1),
    "ring": Toy(lambda v: [np.hypot(v[0], v[1])], {"a": box(-3, 3), "b": box(-3, 2.5)}, [1.5], 0.1),
    "product": Toy(lambda v: [v[0] * v[1]], {"a": box(6, 10), "b": box(6, 10)}, [60], 0.5),
    "on a bound": Toy(lambda v: [v[0] + v[1], v[0] - v[1]], {"a": box(0, 2), "b": box(0, 3)}, [0.8, -1.2], 0.1),
    "two modes": Toy(lambda v: [(v[0] - 1) ** 2, v[1]], {"a": box(-2, 5), "b": box(0, 3)}, [4, 1], 0.2),
    "swapped rates": Toy(
        _two_rates,
        {"a": box(0.02, 10, scale="log"), "b": box(0.01, 20, scale="log")},
        _noisy(_two_rates([0.2, 2]), 0.02),
        0.02,
    ),
    "aliased wave": Toy(_wave, {"a": box(0.2, 3), "w": box(0.1, 9)}, _wave([1.5, 1.1]), 0.1),
    "integer": Toy(
        lambda v: [v[0] * v[1], v[0] * 0.1], {"n": box(1, 8, integer=True), "a": box(0.5, 5)}, [6, 0.33], 0.1
    ),
    "failing": Toy(
        lambda v: [np.where(v[0] + 0.3 * v[1] > 1.35, np.nan, v[0]), v[1]],
        {"a": box(0, 2), "b": box(0, 2)},
        [1, 1],
        0.1,
    ),
    "stochastic": Toy(
        lambda v: [v[0] * g for g in (1, 2, 3, 4)],
        {"theta": box(-1, 3)},
        [1.1, 1.9, 3.2, 3.9],
        0.2,
        lambda v, rng: 0.5 * rng.normal(size=4),
        lambda v: 0.25 * np.eye(4),
    ),
    "random walk": Toy(
        lambda v: [v[0] + v[1] * t for t in _STEPS],
        {"start": box(-3, 3), "drift": box(-1, 3)},
        [1.2, 2.5, 3.1, 4.4, 5.2, 5.9],
        0.15,
        lambda v, rng: 0.3 * rng.normal(size=6).cumsum(),
        lambda v: 0.09 * np.minimum.outer(_STEPS, _STEPS),
    ),
    "growing noise": Toy(
        lambda v: [v[0] + 0 * t for t in _STEPS],
        {"level": box(0.5, 10, scale="log")},
        [2.1, 3.9, 2.6, 4.4, 1.7, 3.3],
        0.2,
        lambda v, rng: 0.3 * v[0] * rng.normal(size=6),
        lambda v: 0.09 * v[0][:, None, None] ** 2 * np.eye(6),
    ),
}
SCATTERED = replace(TOYS["growing noise"], data=[0.2, 7.9, 0.6, 8.4, 0.1, 7.3])
"""Data that scatter so much that the answer hangs on how fast the simulator's noise grows."""


@dataclass(frozen=True)
class Ridge(Toy):
    """The data fix some combinations of the parameters, and say nothing of the last few.

    `solve` takes the outputs (m, n) and those last parameters, and gives the first m with the size of their Jacobian.
    """

    solve: Callable | None = None

    def reference(self, count=100_000):
        """By importance sampling along the ridge, which no grid could resolve."""
        space, rng, m = self.study().space, np.random.default_rng(0), len(self.data)
        low, high = space.low[:, None], space.high[:, None]
        rest = np.exp(rng.uniform(np.log(low[m:]), np.log(high[m:]), (len(space) - m, 2_000_000)))
        first, jacobian = self.solve(rng.normal(np.c_[self.data], self.sd, (m, rest.shape[1])), rest)
        values = np.vstack([first, rest])
        weights = jacobian * rest.prod(0) / values[space.log].prod(0) * ((low <= values) & (values <= high)).all(0)
        return values.T[rng.choice(len(weights), count, p=weights / weights.sum())]


def _products(sd, **parameters):
    """Each of the first half of the parameters, times one of the second."""
    m = len(parameters) // 2
    return Ridge(lambda v: v[:m] * v[m:], parameters, [6, 3, 10][:m], sd, solve=lambda y, r: (y / r, 1 / r.prod(0)))


def _ratios(sd, **parameters):
    """Each parameter over the last."""
    m = len(parameters) - 1
    return Ridge(lambda v: v[:m] / v[m], parameters, [2, 0.5, 1.2][:m], sd, solve=lambda y, r: (y * r, r[0] ** m))


_WIDE, _TENS, _LOG = box(0.1, 100), box(0.5, 20), box(0.1, 100, scale="log")
RIDGES = {
    "product": _products(0.06, a=_TENS, b=_TENS),
    "wide product": _products(0.06, a=_WIDE, b=_WIDE),
    "thin product": _products(0.005, a=_TENS, b=_TENS),
    "product of a log scale": _products(0.06, a=_LOG, b=_WIDE),
    "two products": _products(0.06, a=_TENS, b=_TENS, c=_TENS, d=_TENS),
    "three products": _products(0.1, **dict.fromkeys("abcdef", _TENS)),
    "triple product": Ridge(
        lambda v: [v.prod(0)], dict.fromkeys("abc", _TENS), [20], 0.2, solve=lambda y, r: (y / r.prod(0), 1 / r.prod(0))
    ),
    "ratio": _ratios(0.01, V=_WIDE, K=_LOG),
    "four ratios": _ratios(0.01, **dict.fromkeys("abcd", _WIDE)),
    "four ratios, log scales": _ratios(0.01, **dict.fromkeys("abcd", _LOG)),
    "four ratios, mixed scales": _ratios(0.01, a=_WIDE, b=_LOG, c=_LOG, d=_LOG),
    "saturation": Ridge(
        lambda v: [v[0] / (v[1] + 2)], {"V": _TENS, "K": _LOG}, [1], 0.005, solve=lambda y, r: (y * (r + 2), r[0] + 2)
    ),
    "survival": Ridge(
        lambda v: [v[0] * np.exp(-v[1])],
        {"a": _WIDE, "k": box(0.1, 6)},
        [1],
        0.01,
        solve=lambda y, r: (y * np.exp(r), np.exp(r[0])),
    ),
}


@dataclass(frozen=True)
class Twisted(Toy):
    """Each output is one parameter plus a function of those before it, times a constant: exact draws are easy."""

    def reference(self, count=100_000):
        space = self.study().space
        y = np.random.default_rng(0).normal(np.c_[self.data], self.sd, (len(space), count))
        values = np.zeros_like(y)
        for j, unit in enumerate(np.eye(len(space))):
            level = self.model(values)[j]
            values[j] = (y[j] - level) / (self.model(values + unit[:, None])[j] - level)
        return values.T[((space.low <= values.T) & (space.high >= values.T)).all(1)]


def _twisted(thinness, *bends):
    """The first parameter is standard normal, and each other is a function of it to within 1 / thinness."""
    parameters = {"a": box(-4, 4)} | {f"b{j}": box(-5, 12) for j in range(len(bends))}
    return Twisted(
        lambda v: [v[0] / thinness, *(each - bend(v[0]) for each, bend in zip(v[1:], bends, strict=True))],
        parameters,
        [0] * len(parameters),
        1 / thinness,
    )


RIDGES |= {
    "parabola": _twisted(10, np.square),
    "thin parabola": _twisted(100, np.square),
    "exponential": _twisted(30, np.exp),
    "three bends": _twisted(20, np.square, np.sin, lambda a: np.logaddexp(0, 3 * a)),
}


def tail_errors(draws, reference):
    """The worst error in the share beyond a 2.5% or 97.5% quantile, and the ratios of the 95% intervals' widths."""
    ends, true_ends = (
        np.quantile(each[:, : reference.shape[1]], [0.025, 0.975], axis=0) for each in (draws, reference)
    )
    beyond = np.array([(reference < ends[0]).mean(0), (reference > ends[1]).mean(0)])
    true_beyond = np.array([(reference < true_ends[0]).mean(0), (reference > true_ends[1]).mean(0)])
    return np.abs(beyond - true_beyond).max(), np.ptp(ends, axis=0) / np.ptp(true_ends, axis=0)


def _tied(top, sd, count_sd, **scale):
    """n of them give a total n × a, which is well known, and n itself only roughly."""
    parameters = {"n": box(1, top, integer=True), "a": box(0.2, 8, **scale)}
    return Toy(lambda v: [v[0] * v[1], v[0] * sd / count_sd], parameters, [12, 0.4 * top * sd / count_sd], sd)


def _erlang(v):
    return [v[2] * np.exp(-v[0] * np.log1p(s / v[1])) for s in (0.02, 0.05, 0.1, 0.2, 0.4, 0.8)]


TIED = {
    "count and size": _tied(12, 0.05, 1.5),
    "count and size, log scale": _tied(20, 0.1, 2, scale="log"),
    "many counts": _tied(60, 0.05, 6),
    "stages and rate": Toy(
        _erlang,
        {"n": box(1, 15, integer=True), "k": box(0.2, 8), "top": box(0.8, 1.2)},
        _noisy(_erlang([6, 2, 1]), 0.01),
        0.01,
    ),
}


@dataclass(frozen=True)
class Screened(Toy):
    """A linear model with normal priors, after screening and a fit. Its posterior is normal."""

    def study(self, seed=0, **posterior):
        plain = super().study(seed)
        stages = {"sensitivity": {"fix_below": 0.01}, "fit": {}, "posterior": posterior, "validation": {}}
        return calibra.Study(
            simulator=plain.simulator, parameters=self.parameters, data=plain.data, seed=seed, **stages
        )

    def reference(self, count=100_000):
        slopes = self.model(np.eye(len(self.parameters))) / self.sd
        covariance = np.linalg.inv(slopes.T @ slopes + np.eye(len(self.parameters)))
        mean = covariance @ slopes.T @ self.data / self.sd
        return np.random.default_rng(0).multivariate_normal(mean, covariance, count)


def _screened(size):
    """Three parameters matter. Each of the others moves the outputs as they do, by about a measurement's sd."""
    rng = np.random.default_rng(size)
    main = rng.normal(size=(12, 3))
    slopes = np.c_[main, 0.01 * (main @ rng.normal(size=(3, size - 3)) + 0.3 * rng.normal(size=(12, size - 3)))]
    parameters = {f"p{j}": box(-5, 5, prior={"kind": "normal", "mean": 0, "sd": 1}) for j in range(size)}
    return Screened(lambda v: slopes @ v, parameters, _noisy(main @ [0.5, -1, 0.8], 0.03), 0.03)


SCREENED = {f"3 of {size}": _screened(size) for size in (6, 15, 20)}
