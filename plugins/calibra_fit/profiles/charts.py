"""The figure of the profiles."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from calibra import Array, Chart, Curve, Guides, Mark, NumberAxis, Panel, Space, StudyRecord, joined, sheets
from calibra_fit.profiles.result import HIGHEST_RISE, THRESHOLD, ProfileCurves

_MOST_PANELS = 32
"""What a page holds."""


def profile_charts(result: ProfileCurves, study: StudyRecord, name: str = "profiles") -> Iterator[Chart]:
    names, grid, rise = result.profile_parameter, result.profile_grid, result.profile_rise
    if names is not None and grid is not None and rise is not None:
        profiles = list(zip(names.tolist(), grid, rise, strict=True))
        yield from sheets(partial(_chart, name, study.space), profiles, _MOST_PANELS)


def _chart(title: str, space: Space, profiles: Sequence[tuple[str, Array, Array]]) -> Chart:
    tables, panels = [], []
    for name, value, rise in profiles:
        tables.append({"parameter": np.full(len(value), name), "value": value, "rise": rise})
        low = np.flatnonzero(rise < HIGHEST_RISE)
        shown = value[max(low[0] - 1, 0) : low[-1] + 2] if len(low) else value
        marks: list[Mark] = [
            Guides(y=THRESHOLD, dashed=True, label="95% threshold"),
            Curve(value, rise.clip(max=1e3), label="profile"),  # An infinite rise would not be drawn.
        ]
        y = NumberAxis("rise", span=(-0.15, HIGHEST_RISE), tight=True)
        panels.append(Panel(marks, NumberAxis(log=space.parameters[name].scale == "log", span=shown), y, name))
    caption = (
        "Profile likelihoods: the rise in negative log-likelihood when one parameter is moved and the others are "
        "refitted. A side that ends below the threshold is not closed off by the data, as far as the runs reach."
    )
    return Chart(title, caption, joined(tables), panels)
