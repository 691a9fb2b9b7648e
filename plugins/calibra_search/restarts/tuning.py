"""The global search's fixed numbers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RestartTuning:
    """Lengths are in the unit cube of d parameters, and values in units of log-likelihood.

    Where a reason gives only a size, the number was chosen on the tuning half of the benchmark problems.
    """

    # Sharing the workers
    workers_per_axis: int = 2
    """Times d + 1. Beyond this many workers for a descent, more are of greater use in other basins."""
    batch_parts: int = 8
    """But a very large batch is shared among about so many descents at most."""

    # How precisely each descent ends
    relative_unit: float = 1e-7
    """Values alone have no scale but their first spread. This share of it stands for a unit of log-likelihood."""
    polished_progress: float = 2.0
    """In tolerances: the least progress of the best descent."""
    edge_gain: float = 50.0
    """In tolerances. At an edge of failing runs, each further digit costs about one failure for each parameter."""
    rough_progress: float = 10.0
    """In least gains: that of the others, which are not worth a long crawl."""
    misfit_share: float = 0.006
    """A fit that looks poor may soon be beaten, so it leaves gains below this share of its misfit for later."""
    leading_misfit_share: float = 1e-5
    """The best so far may well stay the best, and a later return to it would cost more than going on."""
    lag_share: float = 0.01
    """A descent that gains less than this share of its lag behind the best will not catch up."""
    rival_lag: float = 20.0
    """A fit that is less likely than the best by more than e²⁰ cannot matter."""
    closing_share: float = 0.3
    """This last share of the budget goes first to finishing the best descent."""
    closing_runs_per_axis: int = 4
    closing_runs: int = 10
    """With the line above, the least that finishing takes."""

    # Basins
    as_good: float = 0.5
    """Optima whose log-likelihoods differ by less than this fit equally well: it is one standard error."""
    least_scatter: float = 0.1
    """Ends in one valley that lie farther apart show that it is flat."""
    valley_rise: float = 4.0
    """In those margins, so two standard errors. A floor that varies by less is one valley."""
    valley_lag_share: float = 0.02
    """Twice `lag_share`, since each of two descents may have ended that far above its minimum."""
    ridge_place: float = 0.4
    """Where a run tests for a ridge between two optima. Midway, a third optimum would be likelier to lie."""
    flat_curvature: float = 1e-5
    """As a share of the steepest. An emulator's slopes are too rough to tell flatter directions apart."""
    shared_flatness: float = 0.55
    """A direction that is flat at only one of two optima scores a half."""
    chord_error: float = 0.3
    """The share of the chord between two optima that may lie outside the directions that are flat at both."""

    # Doubt about a fit
    clear_sds: float = 3.5
    """A right model's chi-square, or the correlation of its neighbouring residuals, is hardly ever so far out."""
    suspect_sds: float = 2.0
    """This calls for a few more descents, and no more than a few, since it happens to one right fit in twenty."""
    strong_correlation: float = 0.4
    """A short series cannot get further out than `suspect_sds`, however smooth its residuals."""
    false_alarm: float = 0.002
    """Of the tests for a cycle, and for a spike, that the fit has missed."""
    negligible_squares: float = 0.1
    """Residuals whose mean square is below this share of the noise's are a good fit, however smooth."""
    fewest_to_judge: int = 8
    """Values beyond the parameters. Fewer residuals look like noise in any basin."""
    little_unexplained: float = 0.01
    much_unexplained: float = 0.1
    """Of the data's variance. The less is left over, the less a better basin could mend."""
    mostly_unexplained: float = 0.5
    """So much may be a signal that the sampling is too sparse to show as anything but noise."""
    nearly_all_unexplained: float = 0.8
    """Such a fit is hardly better than the mean. Among other basins, it is the plain that they stand in."""
    rugged: int = 2
    """With so many other basins, one of them may well explain what looks like much noise."""
    flat_sd: float = 0.5
    """With a larger sd in some direction, the fit may lie on a plateau, or where a term has dropped out."""
    unknown_decades: float = 4.5
    """A narrower range has no room for a plateau far from where the parameter acts."""
    least_tenfold_rise: float = 2.0
    """Two standard errors, and not one, since an emulator overstates the slope near the edge of a plateau."""

    # Evidence that no better basin is left, for each degree of doubt
    agreeing: tuple[int, ...] = (0, 2, 3, 3, 5, 10)
    """Descents from afar that must reach the best fit."""
    most_agreeing: tuple[int, ...] = (0, 4, 5, 7, 8, 14)
    """Each other basin that turns up calls for one more, up to this. A basin as wide is then missed once in 2ⁿ⁺¹."""
    fruitless: tuple[int, ...] = (8, 8, 16, 30, 40, 24)
    """Descents that never agree, as on a plateau, must end some time. Poor residuals are evidence of a better basin."""
    fruitless_per_basin: int = 2
    """So a search that has no agreement goes on until half its descents find a basin that was known."""

    # Sources of starts
    first_hopes: tuple[tuple[str, float], ...] = (
        ("hop", 1.8),
        ("early times", 1.0),
        ("running sums", 0.95),
        ("logarithms", 0.9),
        ("far", 0.85),
        ("emulator", 0.8),
    )
    """Each counts as one descent with this reward. They set the order of the first turns.

    Hops wait until another basin has turned up, and then get two turns in one: they earn nothing by coming back.
    """
    reward_for_best: float = 0.25
    """Beside 1 for a better fit: a source that finds the best again is of some use, and one that strays of none."""
    fewest_in_series: int = 8
    fewest_in_window: int = 3
    """Fewer values would leave a window nothing to say of a slope or a bend."""
    log_range: float = 30.0
    """From the lowest tenth of the values to the largest. Over less, logarithms change the misfit little."""
    log_knee: float = 0.1
    """Of the least measured size. Below it, the scale is linear, so that an output of 0 still has a slope."""
    easier_floor: float = 0.03
    """Of the data's spread. An easier misfit that is this small has found its basin."""
    easier_gain: float = 3.0
    easier_runs: int = 2
    """And d, for each easier misfit: a few steps, since the likelihood's own descent follows."""
    few_parameters: int = 5
    """With more, an affordable design is too sparse to reveal much."""
    lead_runs: int = 16
    """At leads to rivals, in all. With many parameters: half as many."""
    confirming_distance: float = 0.02
    """Along each axis. A lead that stands although a run is this near deserves a descent."""
    most_dead_ends: int = 2
    """One may be bad luck; after two the emulator has nothing to tell."""
    rival_margin: float = 3.0
    """A mirror image that is within this of the best deserves a descent."""
    new_images: float = 0.3
    """A best fit that has moved this far has other mirror images."""
    ideal_steps: int = 8
    most_views: int = 8
    """Of the runs under an easier misfit. Each holds a copy of the outputs."""

    # Exploration
    explorers_per_axis: float = 1.5
    """Half the runs of a surrogate, and a small part of a descent's cost."""
    candidates_per_explorer: int = 8
    """The farthest of many more would all lie in corners."""
    candidates_per_hop: int = 3
    """The farthest of many more would lie at an end of the axis."""
    weight_near_failure: float = 0.25
    """Next to a failed run, a point must be much the emptier to be worth the risk."""
    remembered: int = 200
    """Starts are chosen among about so many of each kind of run, since every pair is compared."""
    plateau_level: float = 0.05
    """A run whose value is this near to a descent's last is on the same plateau."""
    isolation_share: float = 0.6
    """The next start is the best run that has this share of the most room that any has."""
    least_hop: float = 0.05
    """A shorter hop has not left the basin."""
    turning_cosine: float = 0.7
    """Over a hop along an amplitude it is 1, along a rate about 0.9, and along a period near 0."""

    # A stochastic simulator
    noisy_descent_share: float = 0.5
    """The rest of the budget is kept for averaging."""
    noisy_tolerance: float = 0.02
    """Averaging gains so slowly that a finer tolerance would not be worth its runs."""


TUNING = RestartTuning()
