"""The student-t emulator beside pylibkriging and scikit-learn: speed, accuracy and coverage. Times are CPU seconds."""

import time
import tracemalloc
import warnings

import numpy as np
from emulator_functions import HELD_OUT, TUNING, borehole, corner_peak, ridge
from rows import Row

import calibra
from calibra_gp import StudentT


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def fit(x, y):
    return StudentT().fit(x, y.reshape(len(x), -1), calibra.FitContext())


def fit_kriging(x, y):
    import pylibkriging

    return pylibkriging.Kriging(np.asfortranarray(y[:, None]), np.asfortranarray(x), "matern5_2", "constant", True)


def fit_scikit_learn(x, y):
    """Not tuned, since only its prediction is timed; the squared exponential is its fastest kernel."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = kernels.RBF(np.ones(x.shape[1]))
    with warnings.catch_warnings(action="ignore"):
        return GaussianProcessRegressor(kernel, alpha=1e-8, optimizer=None, normalize_y=True).fit(x, y)


def in_blocks(predict, x):
    return np.concatenate([predict(block) for block in np.array_split(x, len(x) // 500)])


def speed(function, seeds):
    figures = []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        x, new = calibra.latin_hypercube(1000, 12, rng), rng.random((70_000, 12))
        y, truth = function(x), function(new[:2000])
        (ours, model), (theirs, kriging) = timed(fit, x, y), timed(fit_kriging, x, y)
        means = model.mean(new[:2000]), kriging.predict(np.asfortranarray(new[:2000]), False, False, False)[0]
        errors = [np.sqrt(np.mean((mean[:, 0] - truth) ** 2)) / truth.std() for mean in means]
        predicting = timed(model.mean, new)[0], timed(in_blocks, fit_scikit_learn(x, y).predict, new)[0]
        figures.append([ours, theirs, *errors, *predicting])
    pairs = np.median(figures, axis=0).reshape(3, 2)
    labels = [
        ("fit, s", "pylibkriging", 4),
        ("RMSE / sd", "pylibkriging", 1),
        ("mean at 70,000 points, s", "scikit-learn", 2),
    ]
    for (label, peer, target), (ours, theirs) in zip(labels, pairs, strict=True):
        yield Row(
            f"{function.__name__}, n = 1,000, d = 12: {label}", ours, peer, theirs, f"{target}", theirs >= target * ours
        )


def coverage(function, dimensions, count, seed):
    rng = np.random.default_rng([seed, count])
    x, new = calibra.latin_hypercube(count, dimensions, rng), rng.random((2000, dimensions))
    low, high = fit(x, function(x)).predict(new).interval(0.95)
    return np.mean((low[:, 0] <= function(new)) & (function(new) <= high[:, 0]))


def coverages(seeds):
    for label, functions in (("tuning", TUNING), ("held-out", HELD_OUT)):
        medians = []
        for function, dimensions in functions.items():
            shares = [[coverage(function, dimensions, n, seed) for seed in range(seeds)] for n in (50, 100, 200)]
            medians.append(np.median(shares, axis=1))
            print(f"{function.__name__}: median {medians[-1].round(3)}, lowest {np.min(shares, axis=1).round(3)}")
        for name, summary in (("lowest", np.min), ("median", np.median), ("highest", np.max)):
            share = summary(medians)
            yield Row(
                f"95% coverage, {label} functions: {name}", share, target="0.90 to 0.99", met=0.9 <= share <= 0.99
            )


def largest():
    rng = np.random.default_rng(0)
    x = rng.random((20_000, 50))
    rate, level = 0.5 + x[:, :25] @ 0.7 ** np.arange(25), 1 + x[:, 25:] @ 0.7 ** np.arange(25)
    y = level[:, None] * np.exp(-rate[:, None] * np.linspace(0, 2, 1000))
    tracemalloc.start()
    seconds, _ = timed(fit, x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Row("20,000 runs, 50 parameters, 1,000 outputs: fit, s", seconds)
    yield Row("the same: peak memory, MB", peak / 1e6)


def measure(quick):
    rng = np.random.default_rng(0)
    fit(rng.random((20, 2)), rng.random(20))  # Loads the compiled kernels.
    for function in (ridge, corner_peak, borehole):
        yield from speed(function, 1 if quick else 3)
    yield from coverages(3 if quick else 9)
    if not quick:
        yield from largest()
