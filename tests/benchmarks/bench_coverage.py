"""How often the default 95% intervals hold the truth, on whole studies of synthetic data.

Each data set has a model, a truth, a number of values and a correlation of its own.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from rows import Row
from scipy import optimize, stats

import calibra

sys.path.append(str(Path(__file__).parents[1]))
from noises import KINDS, noise

MODELS = [
    (lambda t, a, b: a * t / (b + t), [(20, 80), (2, 6)]),
    (lambda t, a, b, c: c + a * np.exp(-b * t), [(20, 80), (0.2, 0.5), (2, 10)]),
    (lambda t, a, b, c: a / (1 + np.exp(-b * (t - c))), [(20, 80), (0.4, 0.9), (7, 12)]),
    (lambda t, a, b: a * t * np.exp(-b * t), [(5, 20), (0.15, 0.35)]),
]
"""Each with the ranges from which its truth is drawn. The bounds are 4 times as wide on either side."""
COUNTS = 50, 100, 200, 400
CORRELATIONS = 0.5, 0.9
FIRST_SEED = 1000


def trial(kind, seed):
    """Whether each interval of the fit and the posterior holds the truth, their widths, and the failed checks."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    model, ranges = MODELS[seed % len(MODELS)]
    count, truth = int(rng.choice(COUNTS)), np.array([rng.uniform(*each) for each in ranges])
    names, time = list("abc"[: len(truth)]), np.linspace(20 / count, 20, count)
    measured = model(time, *truth) + noise(kind, model(time, *truth), rng, rng.uniform(*CORRELATIONS))
    bounds = [[low / 4, high * 4] for low, high in ranges]
    study = calibra.Study(
        seed=seed,
        simulator=lambda p: {"time": time, "y": model(time, *(p[name] for name in names))},
        parameters={name: {"bounds": each} for name, each in zip(names, bounds, strict=True)},
        data={"table": {"time": time.tolist(), "y": measured.tolist()}},
        fit={},
        posterior={},
    )
    with tempfile.TemporaryDirectory() as folder:
        summary = calibra.run(study, store=Path(folder) / "study.zarr", workers=1).summary()
    fit, marginals = summary["fit"], summary["posterior"]["parameters"]
    best, errors = (
        np.array([fit[key][name] for name in names], dtype=float) for key in ("parameters", "standard_errors")
    )
    missing = {"q025": np.nan, "q975": np.nan}
    low, high = np.array([[marginals.get(name, missing)[end] for name in names] for end in ("q025", "q975")])
    plain = np.sqrt(np.diag(optimize.curve_fit(model, time, measured, truth)[1]))
    exact = 2 * stats.t.ppf(0.975, count - len(truth)) * plain
    return {
        "fit": np.abs(best - truth) < 1.96 * errors,
        "posterior": (low < truth) & (truth < high),
        "widths": {"fit": errors / plain, "posterior": (high - low) / exact},
        "failed": [check["name"] for check in summary["checks"] if not check["passed"]],
        "noise": summary["posterior"]["noise_model"],
    }


def rows(kind, trials):
    for stage, interval in (("fit", "value ± 1.96 standard errors"), ("posterior", "q025 to q975")):
        share = 100 * np.concatenate([each[stage] for each in trials]).mean()
        yield Row(f"{kind} noise: % held by the {stage}'s {interval}", share, target="90 to 98", met=90 <= share <= 98)
        if kind == "plain":
            width = np.nanmean(np.concatenate([each["widths"][stage] for each in trials]))
            yield Row(
                f"plain noise: the {stage}'s mean width over the exact one", width, target="1.1", met=width <= 1.1
            )
    share = 100 * np.mean([bool(each["failed"]) for each in trials])
    yield Row(f"{kind} noise: % of studies that fail any check", share, target="5", met=share <= 5)


def measure(quick):
    for kind in KINDS:
        trials = [trial(kind, FIRST_SEED + k) for k in range(12 if quick else 200)]
        print(
            kind, Counter(each["noise"] for each in trials), Counter(name for each in trials for name in each["failed"])
        )
        yield from rows(kind, trials)
