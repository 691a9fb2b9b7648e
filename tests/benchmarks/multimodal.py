"""Synthetic functions with many local minima: (k, d) in the unit cube to (k,), less their least value."""

import numpy as np


def rastrigin(z):
    return (z**2 + 10 - 10 * np.cos(2 * np.pi * z)).sum(1)


def ackley(z):
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt((z**2).mean(1))) - np.exp(np.cos(2 * np.pi * z).mean(1))


def griewank(z):
    return 1 + (z**2).sum(1) / 4000 - np.cos(z / np.sqrt(np.arange(1, z.shape[1] + 1))).prod(1)


def levy(z):
    w = z / 4
    inner = (w[:, :-1] ** 2 * (1 + 10 * np.sin(np.pi * w[:, :-1] + 1) ** 2)).sum(1)
    return np.sin(np.pi * w[:, 0]) ** 2 + inner + w[:, -1] ** 2 * (1 + np.sin(2 * np.pi * w[:, -1]) ** 2)


def schaffer(z):
    radius = np.hypot(z[:, :-1], z[:, 1:])
    return (np.sqrt(radius) * (1 + np.sin(50 * radius**0.2) ** 2)).mean(1) ** 2


def rotated(function, dimensions, width, seed):
    """The function turned at random, with its minimum in the middle 40% of a box of this width."""
    rng = np.random.default_rng(seed)
    rotation, centre = np.linalg.qr(rng.normal(size=(dimensions, dimensions)))[0], rng.uniform(0.3, 0.7, dimensions)
    return lambda x: function(width * (x - centre) @ rotation)


def schwefel(x):
    z = 1000 * x - 500
    return (418.9828872724338 - z * np.sin(np.sqrt(np.abs(z)))).sum(1)


def styblinski_tang(x):
    z = 10 * x - 5
    return ((z**4 - 16 * z**2 + 5 * z) / 2 + 39.16616570377142).sum(1)


def michalewicz_10(x):
    z = np.pi * x
    return 9.66015171564 - (np.sin(z) * np.sin(np.arange(1, 11) * z**2 / np.pi) ** 20).sum(1)


_WIDTHS = np.array(
    [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]]
)
_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann_6(x):
    return 3.32236801141551 - np.exp(-(_WIDTHS * (x[:, None] - _CENTRES) ** 2).sum(2)) @ [1, 1.2, 3, 3.2]


def branin(x):
    a, b = 15 * x[:, 0] - 5, 15 * x[:, 1]
    return (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2 + (10 - 1.25 / np.pi) * (np.cos(a) + 1)


# name: (dimensions, the function for a seed, the bar for the median gap after 2,000 evaluations for each dimension)
TUNED = {
    "Rastrigin 10": (10, lambda seed: rotated(rastrigin, 10, 10.24, seed), 7),
    "Rastrigin 30": (30, lambda seed: rotated(rastrigin, 30, 10.24, seed), 30),
    "Ackley 10": (10, lambda seed: rotated(ackley, 10, 65.536, seed), 1e-3),
    "Schwefel 10": (10, lambda seed: schwefel, 1e-3),
    "Griewank 10": (10, lambda seed: rotated(griewank, 10, 1200, seed), 0.05),
    "Schaffer F7 8": (8, lambda seed: rotated(schaffer, 8, 200, seed), 0.01),
    "Hartmann 6": (6, lambda seed: hartmann_6, 1e-3),
    "Michalewicz 10": (10, lambda seed: michalewicz_10, 0.15),
}
