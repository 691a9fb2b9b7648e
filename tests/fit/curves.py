"""Fits of curves to synthetic data, and their standard errors worked out by other means."""

import numpy as np

import calibra

TIME = np.linspace(0.2, 6, 25)
DECAY = {"a": {"bounds": [0.1, 20]}, "k": {"bounds": [0.01, 10], "scale": "log"}}
QUICK = {"optimizer": {"plugin": "trust-region", "restarts": 0}}


def decay(p, time=TIME):
    return p["a"] * np.exp(-p["k"] * time)


def measured(y, sd=0.05, seed=1):
    return y + sd * np.random.default_rng(seed).normal(size=len(y))


DATA = measured(decay({"a": 5, "k": 0.6}))


def printed(y, digits):
    return np.array([float(f"{each:.{digits}g}") for each in y])


def jittered(y, share):
    """As from an adaptive solver: the same at the same point, and unrelated at the next."""
    return y * (1 + share * np.random.default_rng(np.frombuffer(y.tobytes(), np.uint32)).normal(size=len(y)))


def fit_curve(folder, model, parameters, data=DATA, *, time=TIME, sd=None, **tables):
    """`model` takes the parameters, and gives the curve."""
    table = {"time": time.tolist(), "y": data.tolist()} | ({} if sd is None else {"sd": [sd] * len(time)})
    study = calibra.Study(
        simulator=lambda p: {"time": time, "y": model(p)},
        parameters=parameters,
        data={"table": table},
        **{"likelihood": {"plugin": "gaussian"}, "fit": QUICK} | tables,
    )
    return calibra.run(study, store=folder / "study.zarr", workers=1)


def textbook_covariance(model, values, data=DATA, sd=None):
    """s² (J'J)⁻¹ by complex steps, which have no error of their own."""
    jacobian = np.array([model(values | {name: value + 1e-30j}).imag / 1e-30 for name, value in values.items()]).T
    variance = np.sum((data - model(values)) ** 2) / (len(data) - len(values)) if sd is None else sd**2
    inverse = np.linalg.pinv(jacobian / (scale := np.linalg.norm(jacobian, axis=0))) / scale[:, None]
    return variance * inverse @ inverse.T


def textbook_errors(model, values, data=DATA, sd=None):
    return dict(zip(values, np.sqrt(np.diag(textbook_covariance(model, values, data, sd))), strict=True))


def failed_checks(result):
    return {each["name"]: each["text"] for each in result.summary()["checks"] if not each["passed"]}
