"""Biological ODE models with synthetic data. Each seed draws new noise, and places the box anew about the truth."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numba
import numpy as np
from scipy.integrate import odeint
from scipy.optimize import least_squares

import calibra
from problems.case import Case

compiled = partial(calibra.compile_once, numba.njit)


@compiled
def epidemic(u, t, p):
    susceptible, exposed, infectious = u
    infections = p[0] * susceptible * infectious / 1000
    return np.array([-infections, infections - p[1] * exposed, p[1] * exposed - p[2] * infectious])


@compiled
def predation(u, t, p):
    prey, predators = u
    return np.array([prey * (p[0] - p[1] * predators), predators * (p[2] * prey - p[3])])


@compiled
def tumour(u, t, p):
    cells, effectors = u
    kills = cells * effectors / (p[2] + cells)
    return np.array([p[0] * cells * (1 - cells / 1e4) - p[1] * kills, p[3] * kills - p[4] * effectors + 0.1])


@compiled
def cascade(u, t, p):
    change = np.empty(4)
    change[0] = -p[0] * u[0]
    for tier in range(1, 4):
        on, off, half = p[3 * tier - 2 : 3 * tier + 1]
        change[tier] = on * u[tier - 1] * (1 - u[tier]) - off * u[tier] / (half + u[tier])
    return change


@compiled
def genes(u, t, p):
    change, signal = np.empty(8), 2 * np.exp(-t / 6)
    for gene in range(4):
        transcription, half, rna_decay, protein_decay = p[4 * gene : 4 * gene + 4]
        change[gene] = transcription * signal**2 / (half**2 + signal**2) - rna_decay * u[gene]
        change[4 + gene] = u[gene] - protein_decay * u[4 + gene]
        signal = u[4 + gene]
    return change


@compiled
def neuron(u, t, p):
    voltage, recovery = u
    return np.array([p[2] * (voltage - voltage**3 / 3 + recovery), -(voltage - p[0] + p[1] * recovery) / p[3]])


@compiled
def drug(u, t, p):
    gut, plasma, tissue = u
    exchange = p[2] * plasma - p[3] * tissue
    return np.array([-p[0] * gut, p[0] * gut / p[4] - p[1] * plasma - exchange, exchange])


@compiled
def virus(u, t, p):
    targets, eclipsed, infected, virions = u
    infections = p[0] * targets * virions
    return np.array(
        [
            p[5] * (1 - targets) - infections,
            infections - p[1] * eclipsed,
            p[1] * eclipsed - p[2] * infected,
            p[3] * infected - p[4] * virions,
        ]
    )


@compiled
def pathway(u, t, p):
    fluxes = p[:5] * u / (p[5:10] + u)
    fluxes[0] /= 1 + u[4] / p[10]
    change = -fluxes
    change[1:] += fluxes[:-1]
    change[1] -= p[11] * u[1]
    return change


@compiled
def network(u, t, p):
    change, ligand = np.empty(10), np.exp(-t / 8)
    for node in range(10):
        drive = ligand / (1 + 3 * u[9]) if node == 0 else u[(node - 1) // 2]
        change[node] = p[node] * drive * (1 - u[node]) - p[10 + node] * u[node]
    return change


@compiled
def clock(u, t, p):
    activator, substrate = u
    conversion = p[2] * activator**2 * substrate - p[1] * activator
    return np.array([p[0] + conversion - p[3] * activator, -conversion])


@compiled
def culture(u, t, p):
    cells, sugar, product = u
    growth = p[0] * cells * max(sugar, 0.0) / (p[1] + abs(sugar)) / (1 + product / p[2])
    return np.array([growth - p[3] * cells, -growth / p[4], p[5] * growth])


@dataclass(frozen=True)
class Model:
    """`noise` is an sd on the log scale, or else a share of each observed state's largest value."""

    slopes: Callable
    truth: tuple
    start: tuple
    observed: tuple
    end: float
    times: int
    noise: float
    scale: str = "linear"
    span: float = 100
    """Each upper bound over its lower bound."""
    ceiling: float = np.inf
    """A run fails if a state exceeds this."""

    def __call__(self, values):
        times = np.linspace(0, self.end, self.times + 1)
        with warnings.catch_warnings(action="ignore"):
            u, log = odeint(
                self.slopes, self.start, times, (values,), rtol=1e-9, atol=1e-12, mxstep=5000, full_output=1
            )
        solved = log["message"] == "Integration successful." and u.max() < self.ceiling
        return u[1:, self.observed].T.ravel() * (1 if solved else np.nan)


MODELS = {
    "epidemic": Model(epidemic, (0.9, 0.4, 0.2), (995, 0, 5), (2,), 50, 25, 0.03),
    "predation": Model(predation, (1.0, 0.1, 0.075, 1.2), (10, 5), (0, 1), 15, 20, 0.05, span=6),
    "tumour": Model(tumour, (0.4, 1.5, 40, 0.6, 0.2), (10, 2), (0, 1), 20, 15, 0.1, "log", 30, ceiling=8000),
    "cascade": Model(cascade, (0.15, 2, 0.6, 0.5, 1.5, 0.4, 0.3, 1, 0.5, 1), (1, 0, 0, 0), (1, 2, 3), 24, 16, 0.03),
    "genes": Model(
        genes,
        (1, 0.7, 0.8, 0.4, 0.8, 1, 0.5, 0.6, 1.5, 1.2, 1, 0.3, 0.6, 2, 0.4, 0.7),
        (0,) * 8,
        tuple(range(8)),
        30,
        12,
        0.04,
        span=20,
    ),
    "neuron": Model(neuron, (0.25, 0.3, 3, 2.5), (-1, 1), (0,), 20, 40, 0.05, span=10),
    "drug": Model(drug, (1.2, 0.25, 0.5, 0.2, 8), (100, 0, 0), (1,), 16, 32, 0.05, "log"),
    "virus": Model(virus, (0.05, 2, 1, 300, 4, 0.03), (1, 0, 0, 0.1), (0, 3), 10, 14, 0.15, "log", 20, ceiling=80),
    "clock": Model(clock, (1, 3, 1, 0.9), (1, 1), (0,), 30, 60, 0.05, span=6),
    "culture": Model(culture, (0.6, 2, 6, 0.04, 0.4, 1.2), (0.1, 20, 0), (0, 1, 2), 24, 16, 0.03, span=30),
    "pathway": Model(
        pathway,
        (2, 1.2, 1, 0.8, 0.6, 3, 1, 2, 0.7, 1.5, 1, 0.05),
        (10, 0, 0, 0, 0),
        (0, 1, 2, 3, 4),
        30,
        12,
        0.03,
        span=30,
    ),
    "network": Model(
        network,
        (2, 1.5, 0.8, 1, 2.5, 0.6, 1.2, 1.8, 0.5, 1, 0.5, 0.3, 0.6, 0.2, 0.8, 0.4, 0.25, 0.7, 0.15, 0.35),
        (0,) * 10,
        tuple(range(10)),
        20,
        10,
        0.04,
        span=30,
    ),
}


def synthetic(name, seed):
    model, rng = MODELS[name], np.random.default_rng([seed, *name.encode()])
    truth = np.array(model.truth, dtype=float)
    clean = model(truth)
    if model.scale == "log":
        sd = np.full(len(clean), model.noise)
        data = clean * rng.lognormal(0, sd)
    else:
        sd = model.noise * np.repeat(np.abs(clean).reshape(-1, model.times).max(axis=1), model.times)
        data = rng.normal(clean, sd)
    lows = truth / model.span ** rng.uniform(0.1, 0.9, len(truth))
    bounds = {f"p{j}": calibra.Parameter(bounds=(low, low * model.span), scale="log") for j, low in enumerate(lows)}
    space = calibra.Space(bounds)
    case = Case(space, model, data, space.encode(truth), sd, model.scale, len(data) // model.times)
    fit = least_squares(lambda x: case.residuals(case.run(x[None])[1][0]), case.best_x, bounds=(0, 1), diff_step=1e-5)
    return replace(case, best_x=fit.x)
