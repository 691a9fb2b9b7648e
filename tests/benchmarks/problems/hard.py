"""Synthetic problems with many basins, or with large residuals at the optimum. The noise is estimated.

Each seed draws new noise, and places the box anew about the truth.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy import cos, exp, pi, sin
from scipy.optimize import least_squares

import calibra
from problems.case import Case


@dataclass(frozen=True)
class Model:
    """Each parameter is its truth and its box: a width, or with "x" a factor on a log scale."""

    function: Callable
    parameters: tuple
    times: np.ndarray
    noise: float
    """As a share of the outputs' sd."""
    truth: Callable | None = None
    """What really made the data, if the model did not."""


def bell(t, place, width):
    return exp(-0.5 * ((t - place) / width) ** 2)


def ricker(t, place, width):
    return (1 - ((t - place) / width) ** 2) * bell(t, place, width)


def kepler(t, period, size, eccentricity, angle, start):
    mean = anomaly = 2 * pi * (t - start) / period
    for _ in range(12):
        anomaly = anomaly - (anomaly - eccentricity * sin(anomaly) - mean) / (1 - eccentricity * cos(anomaly))
    true = 2 * np.arctan(np.sqrt((1 + eccentricity) / (1 - eccentricity)) * np.tan(anomaly / 2))
    return size * (cos(true + angle) + eccentricity * cos(angle))


def film(wavelength, thickness, index, loss):
    top, bottom = (1 - index) / (1 + index), (index - 3.8) / (index + 3.8)
    turn = exp((4j * pi * index - loss) * thickness / wavelength)
    return np.abs((top + bottom * turn) / (1 + top * bottom * turn)) ** 2


def breakthrough(t, mass, speed, dispersion):
    return mass / np.sqrt(dispersion * t) * exp(-((50 - speed * t) ** 2) / (4 * dispersion * t))


SENSORS = np.random.default_rng(0).uniform(0, 10, (2, 60))


def plumes(_, first, x, y, second, u, v):
    return sum(
        size * bell(np.hypot(SENSORS[0] - a, SENSORS[1] - b), 0, 1.2) for size, a, b in ((first, x, y), (second, u, v))
    )


def grid(end, count, start=0):
    return np.linspace(start, end, count + 1)[1:]


MANY_BASINS = {
    "ringing": Model(
        lambda t, a, k, w, p: a * exp(-k * t) * cos(w * t + p),
        ((2, "10x"), (0.08, "20x"), (3, "8x"), (0.5, 4)),
        grid(25, 120),
        0.15,
    ),
    "two tones": Model(
        lambda t, a, w, b, v: a * sin(w * t) + b * cos(v * t),
        ((2, "8x"), (1.1, "5x"), (1, "8x"), (2.9, "3x")),
        grid(30, 150),
        0.2,
    ),
    "chirp": Model(
        lambda t, a, w, r: a * sin((w + r * t) * t), ((1, "10x"), (1, "5x"), (0.06, "8x")), grid(20, 120), 0.2
    ),
    "spectrum": Model(
        lambda t, c, a, p, w, b, q, v: c + a * bell(t, p, w) + b * bell(t, q, v),
        ((1, 4), (5, "8x"), (30, 40), (1.5, "5x"), (3, "8x"), (65, 40), (2.5, "5x")),
        grid(100, 150),
        0.1,
    ),
    "resonance": Model(
        lambda t, a, w, q: a / np.hypot(1 - (t / w) ** 2, t / (w * q)),
        ((1, "20x"), (6, "30x"), (25, "10x")),
        grid(10, 80, 2),
        0.08,
    ),
    "tracer": Model(breakthrough, ((10, "30x"), (2, "50x"), (0.3, "30x")), grid(45, 60, 10), 0.08),
    "orbit": Model(kepler, ((11, "4x"), (5, "8x"), (0.3, "3x"), (1, 4), (3, 8)), grid(90, 90), 0.15),
    "film": Model(film, ((1500, "6x"), (1.9, "1.6x"), (0.1, "20x")), grid(900, 120, 450), 0.08),
    "echoes": Model(
        lambda t, a, p, b, q, w: a * ricker(t, p, w) + b * ricker(t, q, w),
        ((3, "8x"), (25, 30), (-1.5, 4), (60, 35), (1.8, "4x")),
        grid(100, 160),
        0.12,
    ),
    "beats": Model(
        lambda t, a, w, m, v: a * (1 + m * cos(v * t)) * sin(w * t),
        ((1, "8x"), (4, "4x"), (0.5, "3x"), (0.6, "6x")),
        grid(25, 180),
        0.15,
    ),
    "seasons": Model(
        lambda t, c, r, a, p, s: c + r * t + a * sin(2 * pi * t / p + s),
        ((10, 20), (0.05, 0.4), (2, "10x"), (9, "6x"), (1, 4)),
        grid(100, 100),
        0.25,
    ),
    "plumes": Model(plumes, ((5, "10x"), (2.5, 8), (7, 8), (3, "10x"), (7.5, 8), (3, 8)), grid(60, 60), 0.08),
}

LARGE_RESIDUALS = {
    "one phase": Model(
        lambda t, a, k, c: a * exp(-k * t) + c,
        ((8, "20x"), (0.4, "20x"), (1, 8)),
        grid(10, 30),
        0.6,
        lambda t: 6 * exp(-2 * t) + 5 * exp(-0.2 * t),
    ),
    "growth": Model(
        lambda t, a, r, m, c: c + a / (1 + exp(r * (m - t))),
        ((10, "10x"), (0.8, "10x"), (5, 6), (0, 8)),
        grid(10, 25),
        0.3,
        lambda t: 10 * (1 - exp(-((t / 5) ** 4))) + 2 * sin(1.5 * t),
    ),
    "sum of squares": Model(
        lambda t, a, b, c, d: (a + b * t - exp(t)) ** 2 + (c + d * sin(t) - cos(t)) ** 2,
        ((-11, 30), (13, 30), (-0.4, 10), (0.2, 10)),
        grid(4, 20),
        0,
        lambda t: 0 * t,
    ),
    "saturation": Model(
        lambda t, a, k, n: a * t**n / (k**n + t**n),
        ((10, "10x"), (3, "10x"), (2, "6x")),
        grid(12, 24),
        0.5,
        lambda t: 14 * t**2 / (9 + t**2 + t**3 / 20),
    ),
    "hump": Model(
        lambda t, a, p, w, c: c + a * bell(t, p, w),
        ((4, "10x"), (4, 4), (2, "6x"), (0, 5)),
        grid(12, 36),
        0.5,
        lambda t: 3 * t**2 * exp(-0.8 * t) + 0.8 * cos(2 * t),
    ),
    "two rates": Model(
        lambda t, a, b: exp(a * t) + exp(b * t), ((0.22, 0.6), (0.28, 0.6)), grid(10, 10), 0.1, lambda t: 2 + 2 * t
    ),
}

MODELS = MANY_BASINS | LARGE_RESIDUALS
MANY_TUNING, MANY_HELD_OUT = tuple(MANY_BASINS)[:6], tuple(MANY_BASINS)[6:]
LARGE_TUNING, LARGE_HELD_OUT = tuple(LARGE_RESIDUALS)[:3], tuple(LARGE_RESIDUALS)[3:]
_REFERENCE_STARTS = 12
"""Beside the truth, for a model that did not make the data."""


def _parameter(truth, box, place):
    if isinstance(box, str):
        factor = float(box.removesuffix("x"))
        return calibra.Parameter(bounds=(truth / factor**place, truth * factor ** (1 - place)), scale="log")
    return calibra.Parameter(bounds=(truth - place * box, truth + (1 - place) * box))


def hard(name, seed):
    model, rng = MODELS[name], np.random.default_rng([seed, *name.encode()])
    truth = np.array([value for value, _ in model.parameters], dtype=float)
    clean = model.truth(model.times) if model.truth else model.function(model.times, *truth)
    data = clean + model.noise * clean.std() * rng.standard_normal(len(clean))
    space = calibra.Space(
        {f"p{j}": _parameter(*each, rng.uniform(0.1, 0.9)) for j, each in enumerate(model.parameters)}
    )
    case = Case(space, lambda values: model.function(model.times, *values), data, space.encode(truth))
    starts = [case.best_x, *rng.random((_REFERENCE_STARTS if model.truth else 0, len(truth)))]
    fits = [
        least_squares(lambda x: case.simulate(space.decode(x)) - data, x, bounds=(0, 1), ftol=1e-12) for x in starts
    ]
    return replace(case, best_x=min(fits, key=lambda fit: fit.cost).x)
