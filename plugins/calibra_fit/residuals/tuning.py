"""The residual checks' tuning numbers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ResidualTuning:
    misfit_level: float = 0.007
    runs_level: float = 0.014
    spread_level: float = 0.007
    outlier_level: float = 0.007
    """The most chance that each check fails a sound study. Runs get the most, since a wrong model shows there."""
    drift_level: float = 0.05
    """For runs among residuals that have also chosen a long correlation, which plain noise seldom does."""
    flat_level: float = 0.02
    """A model that stays at 0 is suspect before any test, so less evidence will do."""

    widest: float = 1.2
    """The residuals' size over the stated noise, at which 95% intervals cover only 90%."""
    narrowest: float = 0.5
    """Below this, intervals are twice as wide as the data call for."""
    inflation: float = 1.5
    """Of an estimate's variance, by a pattern in the residuals: about `widest` squared."""
    least_offset: float = 0.25
    """In sds: that of one series among many."""
    least_share: float = 0.03
    """Of the residuals' variance, in one frequency or one departure. Less is left to the cosines to weigh."""
    spread_variation: float = 0.25
    """The sd of the log of the noise's size. Over a steady trend, the noise then grows 2.4-fold."""
    least_move: float = 0.25
    least_error_change: float = 1.05
    """Outliers matter if they move a value by that many standard errors, or change an error by this factor."""

    cosines: tuple[int, ...] = (3, 6, 16)
    """For each series: a bend, a few waves, and finer detail."""
    level_cosines: int = 4
    spread_cosines: int = 3
    """A constant, a trend and a hump."""
    fewest_dof: float = 4.0
    """With fewer, no pattern can stand out from chance."""
    fewest_for_period: int = 16
    most_outputs: int = 40
    """The largest are also tested one by one. That bounds the time, and the level is spread thin by then."""

    fewest_stretches: float = 4.0
    """Independent stretches of drifting noise. A wrong model's misfit has about this many bends, or fewer."""
    fewest_named_stretches: float = 2.0
    """A user who names the correlation knows that the noise drifts, so only a drift as long as the series fails."""
    least_correlation: float = 0.05
    """Between neighbours, in draws of the noise. Their own error is under 0.01."""

    exact: float = 1e-4
    """Residuals below this share of an output's range are a solver's or the search's error, and no noise."""
    coarsest_rounding: float = 0.05
    """As a share of the range. Data that are rounded more coarsely, such as small counts, may hide real noise."""
    explained: float = 0.05
    smooth: float = 0.8
    """A fit misses a signal if it explains less than that share of data of which this share is smooth."""
    apart: float = 2.0
    """Outliers stand apart if the least of them is this many times the largest other residual."""
    gross_gap: float = 6.0
    """Student's t with 3 degrees of freedom leaves such a gap in 0.5% of data sets."""

    draws_in_all: int = 2_000_000
    fewest_draws: int = 64
    most_draws: int = 4000
    """Of new measurements. The most give an error bar to 2%; with the fewest, the figure averages neighbours."""
    surrogates: int = 20
    surrogate_margin: float = 2.0
    """A finding must be this many times the largest that a stochastic simulator's own noise gives."""


TUNING = ResidualTuning()
