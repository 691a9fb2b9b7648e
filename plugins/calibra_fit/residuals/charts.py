"""Figures of the residuals' normal scores, each with the band that chance allows."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from calibra import (
    Array,
    Band,
    Chart,
    Curve,
    Guides,
    Indices,
    Mark,
    Mask,
    NumberAxis,
    Panel,
    Points,
    Role,
    Strokes,
    StudyRecord,
    cell_columns,
    joined,
    outlier_marks,
    taken,
    thinned,
)
from calibra_fit.residuals.layout import Layout, Sequences
from calibra_fit.residuals.result import Examined

_FEWEST_VALUES = 8
"""Fewer show nothing that the figure of the residuals does not."""
_MOST_PANELS = 6
_MOST_LAGS = 40
_MOST_POINTS = 600
"""In a panel."""
_MOST_BINS = 12
_TAILS = (0.025, 0.975)
_CHANCE = "95% by chance"
_LOG_RANGE = 100
_SCORES = "the residuals' normal scores, which are independent and standard normal if the model and its noise are right"


def charts(result: Examined, study: StudyRecord) -> Iterator[Chart]:
    seen, score, level, outlier = study.observations, result.score, result.level, result.outlier
    if seen is None or score is None or level is None or outlier is None:
        return
    layout, is_scored = Layout(seen), np.isfinite(score)
    if is_scored.sum() < _FEWEST_VALUES:
        return
    parts = {name: rows[is_scored[rows]] for name, rows in layout.outputs.items()}
    parts = {name: rows for name, rows in parts.items() if len(rows)}
    if len(parts) > _MOST_PANELS or min(map(len, parts.values())) < _FEWEST_VALUES:
        parts = {"all outputs": np.flatnonzero(is_scored)}
    yield from _autocorrelation(layout, score, {name: rows[~outlier[rows]] for name, rows in parts.items()})
    table = cell_columns(seen.cell) | {"row": seen.row, "model": level, "score": score, "outlier": outlier}
    panels, shown = zip(*(_quantiles(name, rows, score, outlier) for name, rows in parts.items()), strict=True)
    rows, expected = (np.concatenate(each) for each in zip(*shown, strict=True))
    caption = f"Quantiles of {_SCORES}. An S means that the tails are wrong, and a bow that the noise is skewed."
    yield Chart("residual-quantiles", caption, taken(table, rows) | {"expected": expected}, panels)
    yield _spread(parts, score, level, outlier, log=study.log_scale)


def _shape(parts: dict[str, Indices]) -> Literal["flat", "usual"]:
    return "flat" if len(parts) == 1 else "usual"


def _autocorrelation(layout: Layout, score: Array, parts: dict[str, Indices]) -> Iterator[Chart]:
    panels, tables = [], []
    for name, rows in parts.items():
        in_time, own = Sequences.of(layout.series[rows], layout.time[rows]), score[rows]
        # Beyond a third of a series, few pairs are left.
        lags = np.arange(1, min(in_time.length.max(initial=0) // 3, _MOST_LAGS) + 1)
        if len(lags) < 2:
            continue
        pairs = [in_time.pairs(lag) for lag in lags]
        correlation = np.array([own[first] @ own[second] for first, second in pairs]) / (own @ own)
        reach = 1.96 * np.sqrt([len(first) for first, _ in pairs]) / len(own)
        edges = np.r_[0.5, lags[1:-1], lags[-1] + 0.5]
        marks: list[Mark] = [
            Band(edges, -reach, reach, role="outer", label=_CHANCE),
            Guides(y=0),
            Strokes(lags, 0, lags, correlation),
            Points(lags, correlation),
        ]
        largest = max(np.abs(correlation).max(), 1.5 * reach[0])
        x = NumberAxis("lag, in values", span=(0, max(lags[-1], 5) + 0.5))
        panels.append(Panel(marks, x, NumberAxis("correlation", span=(-largest, largest)), name))
        tables.append({"output": np.full(len(lags), name), "lag": lags, "correlation": correlation, "chance": reach})
    if panels:
        caption = f"Autocorrelation along time of {_SCORES}. Many bars beyond the band mean runs of one sign."
        yield Chart("residual-autocorrelation", caption, joined(tables), panels, shape=_shape(parts))


def _quantiles(name: str, rows: Indices, score: Array, outlier: Mask) -> tuple[Panel, tuple[Indices, Array]]:
    """The panel, and the rows in it with their expected scores."""
    from scipy.special import betaincinv, ndtr, ndtri

    count, rows = len(rows), rows[np.argsort(score[rows])]
    rank = np.arange(count)
    if count > _MOST_POINTS:
        # Evenly along the axis, which keeps the tails whole.
        even = ndtr(np.linspace(1, -1, _MOST_POINTS) * ndtri(0.5 / count))
        rank = np.unique((even * count).astype(int))
    rows, expected = rows[rank], ndtri((rank + 0.5) / count)
    low, high = (ndtri(betaincinv(rank + 1, count - rank, tail)) for tail in _TAILS)
    marks = [
        Band(expected, low, high, role="outer", label=_CHANCE),
        Curve(expected[[0, -1]], expected[[0, -1]], role="reference", weight="thin"),
        *_points(expected, score[rows], outlier[rows], "model"),
    ]
    return Panel(marks, NumberAxis("normal quantile"), NumberAxis("score"), name), (rows, expected)


def _points(x: Array, y: Array, outlier: Mask, role: Role) -> Iterator[Mark]:
    for is_outlier in (False, True):
        own = np.flatnonzero(outlier == is_outlier)
        own = own[thinned(len(own), _MOST_POINTS)]
        yield outlier_marks(x[own], y[own]) if is_outlier else Points(x[own], y[own], role=role)


def _spread(parts: dict[str, Indices], score: Array, level: Array, outlier: Mask, *, log: bool) -> Chart:
    from scipy.special import chdtri

    panels, tables = [], []
    for name, rows in parts.items():
        ordered = rows[np.argsort(level[rows], kind="stable")]
        ordered = ordered[~outlier[ordered]]
        bins = np.array_split(ordered, np.clip(int(len(ordered) ** 0.5 / 1.5), 2, _MOST_BINS))
        middle = np.array([np.median(level[each]) for each in bins])
        size, count = np.array([np.sqrt(np.mean(score[each] ** 2)) for each in bins]), np.array(list(map(len, bins)))
        high, low = (np.sqrt(chdtri(count, tail) / count) for tail in _TAILS)
        least, most = level[rows].min(), level[rows].max()
        marks: list[Mark] = [
            Band(
                np.r_[least, middle, most], np.pad(low, 1, "edge"), np.pad(high, 1, "edge"), role="outer", label=_CHANCE
            ),
            *_points(level[rows], np.abs(score[rows]), outlier[rows], "muted"),
            Curve(middle, size, label="root mean square"),
            Points(middle, size, large=True),
        ]
        x = NumberAxis("best fit", log=bool(least > 0 and (log or most > _LOG_RANGE * least)))
        panels.append(Panel(marks, x, NumberAxis("size of score"), name))
        own = {"model": middle, "values": count, "root_mean_square": size, "chance_low": low, "chance_high": high}
        tables.append({"output": np.full(len(bins), name)} | own)
    caption = f"Spread against level, of {_SCORES}. A line that leaves the band means that the noise has another size."
    return Chart("residual-spread", caption, joined(tables), panels, shape=_shape(parts))
