"""Overall misfit: the residuals' size against the stated noise, against replicates, and against the data's own."""

from collections.abc import Iterator, Mapping

import numpy as np

from calibra import Array, Indices, Mask, counted, number
from calibra_fit.residuals.draws import Correlation
from calibra_fit.residuals.layout import Layout, Sequences
from calibra_fit.residuals.scores import Scores
from calibra_fit.residuals.significance import Test, explained
from calibra_fit.residuals.tuning import TUNING

_NARROW_WEIGHT = 0.3
"""Intervals that are too wide do less harm, so their test gets less of the level."""
_WORSE_THAN_MEAN = 2.0
"""The fit's sum of squares, over that about the data's mean."""
_FLAT = 0.05
"""A model below this share of the data's size is at 0."""
_FEWEST_VALUES = 4
_FINE = 0.9
"""The share of distinct values among readings that have many digits."""
_COPIED = 0.25
"""The share of copies at which intervals are over a tenth too narrow."""


def scatter(scores: Scores, name: str = "") -> str:
    """The chi-square of scores whose noise is fixed, in a sentence without its full stop."""
    return _scatter(scores.layout, scores.rows, float(scores.score @ scores.score), scores.dof, name)


def _scatter(layout: Layout, rows: Indices, squares: float, dof: float, name: str) -> str:
    basis = "their stated sd" if np.isfinite(layout.seen.sd[rows]).all() else "the likelihood allows"
    total = number(squares, 3) if not 100 < squares < 1e6 else f"{squares:,.0f}"
    freedom = f"{counted(max(round(dof), 1), 'degree')} of freedom"
    return f"{_widely(name, squares / dof, basis)} (a chi-square of {total} on {freedom})"


def _widely(name: str, mean_square: float, basis: str) -> str:
    data = f"The data of {name}" if name else "The data"
    return f"{data} scatter about the fit {number(float(number(mean_square**0.5, 2)), 6)} times as widely as {basis}"


def _chi_square(squares: float, dof: float, found: str, weight: float, *, both_sides: bool) -> Iterator[Test]:
    from scipy.special import chdtr, chdtrc

    ratio = (squares / dof) ** 0.5
    found += ", which chance does not explain"
    yield Test("wide", float(chdtrc(dof, squares)), ratio / TUNING.widest, found, "wide", weight)
    if both_sides:
        size = TUNING.narrowest / max(ratio, 1e-100)
        yield Test("narrow", float(chdtr(dof, squares)), size, found, "narrow", _NARROW_WEIGHT * weight)


def size_tests(scores: Scores, is_exact: Mask) -> Iterator[Test]:
    """Chi-square tests. `is_exact` (n,) marks data without noise, which may lie as near to the fit as they like."""
    layout = scores.layout
    fixed = scores.where(scores.is_fixed)
    for scope in list(fixed.scopes()) or [fixed] * (fixed.dof > 0.5):
        squares, output = scope.score**2, layout.output[scope.rows]
        name = layout.output_name(scope.rows[0])
        if np.ptp(output):
            excess = np.bincount(output, squares - 1 + scope.leverage)[output]
            name = f"{layout.output_name(scope.rows[(excess * excess.sum()).argmax()])} and other outputs"
        both_sides = not is_exact[scope.rows].any()
        yield from _chi_square(squares.sum(), scope.dof, scatter(scope, name), scope.weight, both_sides=both_sides)
    # Estimated noise makes the mean square 1, unless a bound holds it back.
    for scope in scores.where(~scores.is_fixed).scopes():
        total, count = float(scope.score @ scope.score), len(scope.rows)
        found = _scatter(layout, scope.rows, total, count, layout.output_name(scope.rows[(scope.score**2).argmax()]))
        yield from _chi_square(total, count, found, _NARROW_WEIGHT * scope.weight, both_sides=False)


def unwhitened_tests(layout: Layout, residual: Array, correlations: Mapping[str, Correlation]) -> Iterator[Test]:
    """Correlated residuals (n,) against their stated sds. Whitening would hide a smooth misfit of any size."""
    scaled = np.where(layout.seen.censored == 0, residual / layout.seen.sd, np.nan)
    for name, correlation in correlations.items():
        rows = layout.outputs[name]
        if len(rows := rows[np.isfinite(scaled[rows])]):
            mean, dof = float(np.mean(scaled[rows] ** 2)), correlation.dof_of_size
            found = _widely(name, mean, "their stated sd")
            yield from _chi_square(mean * dof, dof, found, 1 / len(correlations), both_sides=True)


def replicate_tests(scores: Scores) -> Iterator[Test]:
    """Lack of fit, against the pure error of values that share a cell."""
    for scope in scores.scopes():
        cells = Sequences.of(scope.layout.seen.index[scope.rows])
        if shown := explained(scope.score, scope.basis, scope.dof, cells, 1):
            name, ratio = scope.layout.output_name(scope.rows[shown.item]), number(shown.ratio**0.5, 2)
            found = f"The means of {name}'s replicates lie {ratio} times as far from the fit as their scatter explains"
            yield Test("replicates", shown.p, shown.ratio / TUNING.inflation, found, None, scope.weight)


def copies(scores: Scores) -> str | None:
    """A sentence without its full stop, if an output's replicates are the same numbers over again."""
    layout = scores.layout
    for name, rows in layout.outputs.items():
        rows = rows[np.isin(rows, scores.rows) & (layout.seen.censored[rows] == 0)]
        cell, value = layout.seen.index[rows], layout.seen.value[rows]
        distinct = np.unique(np.column_stack([cell, value]), axis=0)
        repeated = len(rows) - len(distinct)
        # Counts and coarse readings do coincide, but not in every cell, and they take few values.
        is_fine = len(np.unique(value)) > max(_FINE * len(distinct), _FEWEST_VALUES) and (value % 1).any()
        if is_fine and len(distinct) == len(np.unique(cell)) and repeated >= max(_COPIED * len(rows), _FEWEST_VALUES):
            return f"{repeated:,} of the {len(rows):,} values of {name} are exact copies of others at the same time"
    return None


def signal_tests(scores: Scores, correlations: Mapping[str, Correlation]) -> Iterator[Test]:
    """Estimated noise can swallow a whole signal. So test whether the fit does better than no model at all."""
    from scipy.special import ndtr, stdtr

    layout = scores.layout
    scores = scores.where(~scores.is_fixed & (layout.seen.censored[scores.rows] == 0))
    outputs = Sequences.of(layout.output[scores.rows])
    parts = [own for own in np.split(outputs.order, outputs.starts[1:]) if len(own) >= _FEWEST_VALUES]
    for own in parts:
        rows, model = scores.rows[own], scores.level[own]
        name, data, weight = layout.output_name(rows[0]), layout.seen.value[rows], 1 / len(parts)
        count = min(correlations[name].dof_of_mean, len(data)) if name in correlations else len(data)
        centred = data - data.mean()
        if not (total := centred @ centred):
            continue
        left = np.sum((data - model) ** 2) / total
        if left > _WORSE_THAN_MEAN and count >= _FEWEST_VALUES:
            p = 2 * stdtr(count - 1, -np.sqrt((left - 1) * (count - 1)))
            found = f"The fit lies further from the data of {name} than their own mean does"
            # Where noise grows with the level, a few values can rule the sum. So most must agree.
            usual = np.median((data - model) ** 2) / np.median(centred**2)
            yield Test("mean", float(p), float(min(left, usual) / _WORSE_THAN_MEAN), found, None, weight)
        first, second = Sequences.of(layout.series[rows], layout.time[rows]).pairs()
        # A model that is meant to be constant has only a level to find, whatever drifts about it.
        is_constant = np.ptp(model) == 0 and scores.leverage[own].sum() > 0.5
        if left > 1 - TUNING.explained and len(first) and not is_constant:
            smooth = 1 - np.mean((data[first] - data[second]) ** 2) / (2 * total / len(data))
            found = f"The data of {name} plainly follow a curve, but the fit is no nearer to them than their mean"
            p = ndtr(-smooth * np.sqrt(len(first)))
            yield Test("signal", float(p), float(smooth / TUNING.smooth), found, None, weight)


def flat_tests(scores: Scores) -> list[Test]:
    """Sign tests, for each output whose model stays at 0."""
    from scipy.special import bdtr

    layout, tests = scores.layout, []
    scores = scores.where(~scores.is_fixed & (layout.seen.censored[scores.rows] == 0))
    outputs = Sequences.of(layout.output[scores.rows])
    for own in np.split(outputs.order, outputs.starts[1:]):
        data = layout.seen.value[scores.rows[own]]
        if len(own) >= _FEWEST_VALUES and np.abs(scores.level[own]).max() < _FLAT * np.abs(data).mean():
            above, below = int((scores.score[own] > 0).sum()), int((scores.score[own] < 0).sum())
            p = 2 * bdtr(min(above, below), above + below, 0.5)
            size = abs(data.mean()) / max(data.std(), 1e-300) / TUNING.least_offset
            found = f"The fit of {layout.output_name(scores.rows[own[0]])} is a flat line at 0, but its data are not"
            tests.append(Test("flat", float(p), float(size), found, None))
    return tests
