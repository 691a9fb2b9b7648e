"""The fit's standard errors: against NIST's certified ones, and on synthetic data from models with random values."""

import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
from problems.regression import FOLDER, MODELS
from rows import Row
from scipy.integrate import solve_ivp

sys.path.append(str(Path(__file__).parents[1]))
from fit.curves import fit_curve, jittered, printed, textbook_errors

OUTPUTS = {
    "full precision": lambda y: y,
    "6 digits": lambda y: printed(y, 6),
    "4 digits": lambda y: printed(y, 4),
    "jitter of 1e-5": lambda y: jittered(y, 1e-5),
}


def _epidemic(t, a, b, c, tolerance=1e-5):
    def rates(_, state):
        infections = 2 * b * state[0] * state[1]
        return [-infections, infections - 0.5 * c * state[1]]

    start = np.array([0.95, 0.05]) + 0 * (b + c)  # Complex, for the reference's derivatives.
    return a * solve_ivp(rates, (0, t[-1]), start, t_eval=t, rtol=tolerance, atol=tolerance / 100).y[1]


CURVES = {
    "logistic": lambda t, a, b, c: a / (1 + np.exp(-b * (t - 3 * c))),
    "Hill": lambda t, a, b, c: a * t ** (2 * b) / ((2 * c) ** (2 * b) + t ** (2 * b)),
    "absorption": lambda t, a, b, c: a * (np.exp(-0.2 * b * t) - np.exp(-3 * c * t)),
    "damped wave": lambda t, a, b, c: a * np.exp(-0.2 * b * t) * np.cos(0.5 * c * t),
    "epidemic": _epidemic,
}
"""Each is sound for values from 0.7 to 1.4."""


def _fit(model, parameters, data, time, **tables):
    with tempfile.TemporaryDirectory() as folder:
        return fit_curve(Path(folder), model, parameters, data, time=time, **tables).summary()["fit"]


def _worst(found, expected):
    """The largest relative error, or NaN if one is missing."""
    return np.abs(np.array([found[name] for name in expected], dtype=float) / list(expected.values()) - 1).max()


def nist(name, spoil, **tables):
    """With bounds of a half and twice the certified values; a tenth either side for ENSO's periods."""
    x, y = np.loadtxt(FOLDER / f"{name}.csv", delimiter=",", skiprows=1).T
    with (FOLDER / "certified.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["problem"] == name and row["sd"]]
    parameters = {}
    for row in rows:
        factors = (0.9, 1.1) if name == "ENSO" and row["parameter"] in ("b4", "b7") else (0.5, 2)
        parameters[row["parameter"]] = {"bounds": sorted(float(row["value"]) * each for each in factors)}

    def model(p):
        return spoil(MODELS[name](x, np.array([p[each] for each in parameters])))

    fit = _fit(model, parameters, y, np.arange(float(len(y))), fit={}, **tables)
    return _worst(fit["standard_errors"], {row["parameter"]: float(row["sd"]) for row in rows})


def synthetic(seed, *, ridge):
    """A fit to a random curve's data, and its errors' worst distance from the textbook's. A `ridge` splits b in two."""
    rng = np.random.default_rng(seed)
    curve, spoil = list(CURVES.values())[seed % len(CURVES)], list(OUTPUTS.values())[seed % len(OUTPUTS)]
    time, true = np.linspace(0.2, 8, rng.choice([12, 40, 300])), rng.uniform(0.7, 1.4, 3)
    exact = curve(time, *true)
    data = exact + np.ptp(exact) * 10 ** rng.uniform(-3, -1.3) * rng.normal(size=len(time))
    names = "abce" if ridge else "abc"
    parameters = {name: {"bounds": [0.2, 4], "scale": str(rng.choice(["linear", "log"]))} for name in names}
    fit = _fit(lambda p: spoil(curve(time, p["a"], p["b"] * p.get("e", 1), p["c"])), parameters, data, time, fit={})
    values = {name: fit["parameters"][name] for name in "abc"}
    values["b"] *= fit["parameters"].get("e", 1)
    finely = (1e-10,) if curve is _epidemic else ()
    expected = textbook_errors(lambda p: curve(time, *p.values(), *finely), values, data)
    return fit, _worst(fit["standard_errors"], {name: expected[name] for name in ("ac" if ridge else "abc")})


def measure(quick):
    for outputs, spoil in list(OUTPUTS.items())[: 1 if quick else 3]:
        errors = {name: 100 * nist(name, spoil) for name in MODELS}
        print(outputs, {name: round(float(each), 2) for name, each in errors.items()})
        worst = np.nanmax(list(errors.values()))
        is_plain, missing = outputs == "full precision", int(np.isnan(list(errors.values())).sum())
        met = worst <= 2 and not missing if is_plain else None
        yield Row(f"NIST, {outputs}: worst error, % ({missing} without)", worst, target="2" * is_plain, met=met)

    errors = {name: 100 * nist(name, OUTPUTS["full precision"], likelihood={"plugin": "auto"}) for name in MODELS}
    print("the default noise model", {name: round(float(each), 2) for name, each in errors.items()})
    yield Row("NIST, the default noise model: problems within 2%", sum(each <= 2 for each in errors.values()))

    fits, errors = zip(*(synthetic(seed, ridge=False) for seed in range(20 if quick else 120)), strict=True)
    tripped = 100 * np.mean([bool(fit["undetermined"]) for fit in fits])
    yield Row(f"{len(fits)} sound studies: undetermined, %", tripped, target="under 1", met=tripped < 1)
    yield Row("... without standard errors, %", 100 * np.isnan(errors).mean())
    yield Row("... worst error of a study, median, %", 100 * np.nanmedian(errors))
    yield Row("... worst error of any, %", 100 * np.nanmax(errors))

    fits, errors = zip(*(synthetic(seed, ridge=True) for seed in range(10 if quick else 40)), strict=True)
    named = [[each["text"] for ridge in fit["ridges"] for each in ridge["fixed"]] == ["b × e"] for fit in fits]
    yield Row(f"{len(fits)} ridges: found, %", 100 * np.mean([fit["undetermined"] == ["b", "e"] for fit in fits]))
    yield Row("... named as b × e, %", 100 * np.mean(named))
    yield Row("... worst error of the other parameters, %", 100 * np.nanmax(errors))
