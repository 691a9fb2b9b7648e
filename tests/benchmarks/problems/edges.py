"""Synthetic problems whose best fit lies at the edge of a region where runs fail. The noise is known."""

import numpy as np
from scipy.optimize import minimize

import calibra
from problems.case import Case

SHAPES = ("limit", "plane", "ball")
"""Runs fail beyond a value of one parameter, beyond an oblique plane, or outside a ball."""
_NOISE = 0.02


def edge(shape, dimensions, seed):
    """The edge lies 2 to 10% of a range short of the values that made the data."""
    rng = np.random.default_rng([seed, dimensions, *shape.encode()])
    matrix = rng.normal(size=(10 + 4 * dimensions, dimensions))
    normal = np.eye(dimensions)[0] if shape == "limit" else rng.normal(size=dimensions)
    normal /= np.linalg.norm(normal)
    sideways = rng.uniform(-0.2, 0.2, dimensions)
    truth = 0.5 + 0.25 * normal + sideways - (sideways @ normal) * normal
    touching = truth - rng.uniform(0.02, 0.1) * normal

    def room(x):
        return 0.5 - np.linalg.norm(x - touching + 0.5 * normal) if shape == "ball" else (touching - x) @ normal

    def model(x):
        return np.tanh(matrix @ (x - 0.5) + 0.3)

    data = model(truth) + _NOISE * rng.standard_normal(len(matrix))
    best = minimize(
        lambda x: np.sum((model(x) - data) ** 2),
        touching,
        bounds=[(0, 1)] * dimensions,
        constraints={"type": "ineq", "fun": lambda x: room(x) - 1e-7},
        tol=1e-12,
    )
    space, sd = calibra.Space.cube(dimensions), np.full(len(data), _NOISE)
    return Case(space, lambda x: model(x) * (1 if room(x) >= 0 else np.nan), data, best.x, sd)
