"""Changing spread: residuals whose size follows the model's level, time, or the series."""

from collections.abc import Iterator

import numpy as np

from calibra import Array, Indices, Mask, number
from calibra_fit.residuals.layout import Sequences
from calibra_fit.residuals.scores import Scores
from calibra_fit.residuals.significance import Test, explained, means_by
from calibra_fit.residuals.tuning import TUNING

_POWER = 2 / 3
"""This power of a normal value's size is nearly normal itself (Wilson and Hilferty)."""
_MOST_LEVERAGE = 0.8
"""The fit all but passes through such a value, which then says nothing of the noise."""


def spread_tests(scores: Scores) -> Iterator[Test]:
    for scope in scores.where(scores.leverage < _MOST_LEVERAGE).scopes():
        layout, rows = scope.layout, scope.rows
        output, size = layout.output[rows], np.abs(scope.score) / np.sqrt(1 - scope.leverage)
        # Each output's own size is for the test of misfit.
        typical = means_by(output, size**_POWER)
        relative = np.divide(size**_POWER, typical, out=np.ones_like(size), where=typical > 0) - 1
        # Fitting ties neighbours' sizes together, so they count only as the residuals' degrees of freedom.
        no_basis, dof = np.empty((len(rows), 0)), scope.dof - len(np.unique(output))
        for kind, labels, along in (
            ("level", output, scope.level),
            ("time", output, layout.time[rows]),
            ("series", layout.series[rows], None),
        ):
            sequences = Sequences.of(labels, along)
            cosines = 1 if along is None else TUNING.spread_cosines
            taken = int((np.bincount(output[sequences.order]) > 1).sum())
            if not (shown := explained(relative, no_basis, dof, sequences, cosines, taken=taken)):
                continue
            row, own = rows[shown.item], output == output[shown.item]
            if along is None:
                found = _apart(size[own], labels[own] == labels[shown.item], layout.series_name(row))
            else:
                found = _trend(size[own], np.argsort(along[own], kind="stable"), layout.output_name(row), kind)
            variation = np.sqrt(max(shown.excess, 0)) / _POWER
            yield Test(kind, shown.p, variation / TUNING.spread_variation, found, "spread", scope.weight)


def _root_mean_square(size: Array) -> float:
    return float(np.sqrt(size @ size / max(len(size), 1))) or 1e-100


def _apart(size: Array, is_own: Mask, name: str) -> str:
    ratio = _root_mean_square(size[is_own]) / _root_mean_square(size[~is_own])
    return f"The residuals of {name} are {number(ratio, 2)} times as large as those of the other conditions"


def _trend(size: Array, order: Indices, name: str, along: str) -> str:
    thirds = [_root_mean_square(size[part]) for part in np.array_split(order, 3)]
    places = ("at low levels", "at middling levels", "at high levels")
    if along == "time":
        places = ("early on", "midway", "late on")
    ratio, wide, narrow = max(thirds) / min(thirds), places[np.argmax(thirds)], places[np.argmin(thirds)]
    return (
        f"Beside their assumed noise, the residuals of {name} are {number(ratio, 2)} times as large {wide} as {narrow}"
    )
