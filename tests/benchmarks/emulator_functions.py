"""Standard test functions on the unit cube, for the emulator and Sobol benchmarks."""

import numpy as np


def _box(x, *bounds):
    low, high = np.array(bounds, dtype=float).T
    return (low + x[:, : len(low)] * (high - low)).T


def ishigami(x):
    a, b, c = _box(x, *[(-np.pi, np.pi)] * 3)
    return np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)


def sobol_g(x):
    a = np.array([0, 1, 4.5, 9, 99, 99, 99, 99])
    return np.prod((np.abs(4 * x - 2) + a) / (1 + a), axis=1)


def borehole(x):
    rw, r, tu, hu, tl, hl, length, kw = _box(
        x, (0.05, 0.15), (100, 5e4), (63070, 115600), (990, 1110), (63.1, 116), (700, 820), (1120, 1680), (9855, 12045)
    )
    log = np.log(r / rw)
    return 2 * np.pi * tu * (hu - hl) / (log * (1 + 2 * length * tu / (log * rw**2 * kw) + tu / tl))


def friedman(x):
    return 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]


def branin(x):
    a, b = _box(x, (-5, 10), (0, 15))
    return (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def corner_peak(x):
    return (1 + x @ np.linspace(0.1, 0.6, x.shape[1]) * (5 / x.shape[1]) ** 2) ** -(x.shape[1] + 1.0)


def piston(x):
    mass, area, volume, spring, pressure, ambient, gas = _box(
        x, (30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000), (9e4, 11e4), (290, 296), (340, 360)
    )
    force = pressure * area + 19.62 * mass - spring * volume / area
    work = pressure * volume * ambient / gas
    swept = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * work) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * work / swept**2))


def circuit(x):
    b1, b2, f, c1, c2, gain = _box(x, (50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300))
    load = gain * (c2 + 9)
    return ((12 * b2 / (b1 + b2) + 0.74) * load + 11.35 * f + 0.74 * f * load / c1) / (load + f)


def wing_weight(x):
    area, fuel, aspect, sweep, q, taper, thick, load, gross, paint = _box(
        x,
        (150, 200),
        (220, 300),
        (6, 10),
        (-10, 10),
        (16, 45),
        (0.5, 1),
        (0.08, 0.18),
        (2.5, 6),
        (1700, 2500),
        (0.025, 0.08),
    )
    cos = np.cos(np.radians(sweep))
    shape = (aspect / cos**2) ** 0.6 * q**0.006 * taper**0.04 * (100 * thick / cos) ** -0.3
    return 0.036 * area**0.758 * fuel**0.0035 * shape * (load * gross) ** 0.49 + area * paint


def robot_arm(x):
    return np.abs((x[:, 4:] * np.exp(2j * np.pi * np.cumsum(x[:, :4], axis=1))).sum(1))


def dose_response(x):
    dose, half, hill, top, floor = _box(x, (-2, 2), (-1, 1), (1, 4), (0.5, 2), (0, 0.3))
    return floor + top / (1 + np.exp(hill * (half - dose)))


def ridge(x):
    weights = 1 / np.arange(1, x.shape[1] + 1)
    return np.sin(2 * x @ weights) + np.exp(x[:, 0] * x[:, 1]) + x[:, 2] / (1 + x[:, 3])


TUNING = {ishigami: 3, sobol_g: 8, borehole: 8, friedman: 10, branin: 2, corner_peak: 5}
"""Each function's number of inputs. The defaults were chosen on these."""
HELD_OUT = {piston: 7, circuit: 6, wing_weight: 10, robot_arm: 8, dose_response: 5, ridge: 12}
