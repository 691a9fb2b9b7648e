"""NIST's problems, each between 0.2 and 3 times its certified values, with the noise estimated."""

import csv
from pathlib import Path

import numpy as np
from numpy import cos, exp, pi, sin

import calibra
from problems.case import Case

FOLDER = Path(__file__).parent / "nist"


def _cycle(x, period, even, odd):
    return even * cos(2 * pi * x / period) + odd * sin(2 * pi * x / period)


def _peak(x, height, place, width):
    return height * exp(-(((x - place) / width) ** 2))


MODELS = {
    "Misra1a": lambda x, b: b[0] * (1 - exp(-b[1] * x)),
    "Chwirut2": lambda x, b: exp(-b[0] * x) / (b[1] + b[2] * x),
    "Eckerle4": lambda x, b: _peak(x, b[0] / b[1], b[2], np.sqrt(2) * b[1]),
    "Rat43": lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Lanczos3": lambda x, b: b[::2] @ exp(-np.outer(b[1::2], x)),
    "Thurber": lambda x, b: np.polyval(b[3::-1], x) / (1 + x * np.polyval(b[:3:-1], x)),
    "Gauss1": lambda x, b: b[0] * exp(-b[1] * x) + _peak(x, *b[2:5]) + _peak(x, *b[5:]),
    "ENSO": lambda x, b: b[0] + _cycle(x, 12, *b[1:3]) + _cycle(x, *b[3:6]) + _cycle(x, *b[6:]),
}


def regression(name):
    x, y = np.loadtxt(FOLDER / f"{name}.csv", delimiter=",", skiprows=1).T
    with (FOLDER / "certified.csv").open() as file:
        certified = {row["parameter"]: float(row["value"]) for row in csv.DictReader(file) if row["problem"] == name}
    squares = certified.pop("residual_sum_of_squares")
    values = np.array(list(certified.values()))
    np.testing.assert_allclose(np.sum((MODELS[name](x, values) - y) ** 2), squares, rtol=1e-6)
    space = calibra.Space({k: calibra.Parameter(bounds=sorted([0.2 * v, 3 * v])) for k, v in certified.items()})
    return Case(space, lambda b: MODELS[name](x, b), y, space.encode(values))
