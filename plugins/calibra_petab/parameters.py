"""A row of the parameter table, as a study would write it."""

import math
import warnings
from typing import Any

from calibra_petab.files import Row, number_or_name

_LOG_BASES = {"lin": 0.0, "log": 1.0, "log10": math.log(10)}
_PRIORS = ("uniform", "normal", "laplace", "logNormal", "logLaplace")
_SCALE_PRIORS = ("parameterScaleUniform", "parameterScaleNormal", "parameterScaleLaplace")


def read_parameter(row: Row) -> float | dict[str, Any]:
    """A fixed value, or the keys of a `calibra.Parameter`."""
    if row.number("estimate") not in (0, 1):
        row.refuse("estimate", "is neither 0 nor 1. Write one of those.")
    if not row.number("estimate"):
        return row.number("nominalValue")
    base = _LOG_BASES[row.choice("parameterScale", _LOG_BASES)]
    (least, most), prior = _read_prior(row, base)
    low, high = max(row.number("lowerBound"), least), min(row.number("upperBound"), most)
    if low > high:
        row.refuse("lowerBound", "leaves no room below upperBound, within the prior. Lower it.")
    if low == high:
        return low
    if base and low <= 0:
        row.refuse("lowerBound", "is not positive, as a log scale needs. Raise it, or use the scale lin.")
    parameter = {"bounds": [low, high], "scale": "log" if base else "linear", **prior}
    if row["nominalValue"]:
        nominal = row.number("nominalValue")
        parameter["default"] = inside = min(max(nominal, low), high)
        if not math.isclose(inside, nominal, rel_tol=1e-6):
            warnings.warn(f"{row.where}: nominalValue {nominal:g} is out of bounds; {inside:g} is used.", stacklevel=1)
    return parameter


def _read_prior(row: Row, base: float) -> tuple[tuple[float, float], dict[str, Any]]:
    """The range that the prior allows, and its keys. `base` is the log of the scale's base, or 0."""
    kind = row.choice("objectivePriorType", _PRIORS + _SCALE_PRIORS, "parameterScaleUniform")
    column, anywhere = "objectivePriorParameters", (-math.inf, math.inf)
    flat = {"prior": {"kind": "uniform"}} if kind == "uniform" and base else {}
    if kind.lower().endswith("uniform") and not row[column]:
        return anywhere, flat
    match [number_or_name(part) for part in row[column].split(";")]:
        case [float() as first, float() as second] if math.isfinite(first + second):
            pass
        case _:
            row.refuse(column, "is not two numbers. Write them with a semicolon, as in 0;2.")
    factor = base if kind in _SCALE_PRIORS else float(kind.startswith("log"))
    if kind.lower().endswith("uniform"):
        low, high = (math.exp(min(factor * end, 700)) if factor else end for end in (first, second))
        return (low, high), flat
    if second <= 0:
        row.refuse(column, "has no positive width. Make the second number positive.")
    normal = kind.lower().endswith("normal")
    if not factor:
        family, width = ("normal", "sd") if normal else ("laplace", "scale")
        return anywhere, {"prior": {"kind": family, "mean": first, width: second}}
    family, width = ("lognormal", "sd_log") if normal else ("log-laplace", "scale_log")
    prior = {"kind": family, "median": math.exp(factor * first), width: factor * second}
    return (0.0, math.inf), {"prior": prior} | ({"prior_on_scale": True} if kind in _SCALE_PRIORS else {})
