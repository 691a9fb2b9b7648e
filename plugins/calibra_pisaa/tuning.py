"""PISAA's fixed numbers. The `classic` preset's own constants are settings, in `Schedule`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PisaaTuning:
    """Lengths are in the unit cube of d parameters. Progress runs from 0 to 1 over the annealing's budget.

    Where a reason gives only a size, the number was chosen on the benchmark's tuning functions.
    """

    # Both presets
    chains: int = 40
    few_chains: int = 20
    small_budget: int = 2000
    """Below this, the usual number of chains would each make too few steps."""
    sample_per_axis: int = 20
    sample_budget_parts: int = 10
    """The first sample only places the chains and sets the temperature, so it takes one of so many parts at most."""
    first_scales: tuple[float, ...] = (0.1, 0.2, 0.1, 0.1, 0.3, 1.0, 1.0)
    """In the order of `OPERATORS`. They soon adapt, so only their order of size matters."""
    least_scale: float = 1e-9
    """A step size of 0 could never grow again."""
    gradients_per_descent: int = 75
    """About what L-BFGS-B needs to converge."""
    polish_shares: tuple[float, float] = (0.15, 0.5)
    """The polish gets one descent's cost, within these shares: enough for several starts, and never the most."""

    # The classic preset
    spreads_below: float = 2.0
    """The bins reach so far below the first sample, since the minimum is not known."""
    classic_cooling: float = 500.0
    """Square-root cooling falls this far only after 250,000 iterations."""
    quick_adaptations: int = 5
    adaptation_decay: float = 0.6
    """Between 0.5 and 1, as stochastic approximation needs. The gain is above 1 for the quick adaptations."""

    # The density of the auto preset
    bins: int = 20
    """Few, so that one epoch of the chains visits most of them."""
    preference: float = 0.2
    """The lowest bin is then visited 45 times as often as the highest."""
    last_temperature: float = 0.01
    """As a share of the first. The polish does the rest more cheaply."""
    burn_in: float = 0.1
    """Until this progress, the weights learn at their full gain and no chain is replaced."""
    gain_decay: float = 0.55
    """Just above the half that stochastic approximation needs, so that the weights can follow the moving bins."""
    largest_weight: float = 20.0
    """The weight of a bin that no chain can reach would fall for ever."""
    replacements: int = 3
    """How often a chain is replaced by a copy of a better one, over the whole run. More would lose the variety."""
    centroid_start: float = 0.05
    """Before this progress, the chains' mean is only the middle of the box."""
    centroid_ends: tuple[float, ...] = (0.25, 0.5, 1.0)
    """Early chains average over a wide bowl and late ones over a narrow one. Which suits the function is not known."""

    # The moves of the auto preset
    acceptance: float = 0.234
    """The best rate for a random walk in many dimensions."""
    fewest_uses: int = 10
    """An operator that was used less often in an epoch adapts less, since its rate is mostly chance."""
    mutation_odds: tuple[float, ...] = (1.0, 1.0, 2.0)
    """Metropolis, hit-and-run, k-point. The last is favoured, since it alone exploits separable parameters."""
    crossover_odds: tuple[float, ...] = (1.0, 0.0, 4.0, 1.0)
    """Snooker, linear, difference, k-point. Differences follow the function's shape; linear depends on the origin."""
    long_mutations: float = 0.5
    """This share of k-point mutations ignores the adapted size, which would never leave a basin."""
    long_decades: float = 1.5
    """Their sizes run from the whole range down to 3% of it."""
    long_differences: float = 0.2
    """This share of differences is taken whole, which carries a chain from one basin to its like."""
    donor_preference: float = 2.0
    """The best donor is drawn e² times as often as the worst. Ranks keep this free of the function's scale."""

    # Recombination in the auto preset
    pause: float = 0.35
    progress_at_pause: float = 0.5
    """After that share of the budget the chains have cooled so far. They have found the good region, but not frozen."""
    recombination_share: float = 0.45
    generations: float = 45.0
    """Times √d: about what a large generation needs to converge. With the share, this sets the generation's size."""
    shrinkage: float = 0.5
    """Forty chains, some of them copies, measure a covariance poorly."""
    flat: float = 1e-10
    """Of the first sample's spread. Values that agree so closely leave nothing that the polish cannot finish."""
    recent_generations: int = 10
    optimism: float = 10.0
    """It gives way to the chains once they lead by so many times what it has lately gained."""

    # Epochs of the auto preset
    epoch_steps: int = 5
    """The bins and step sizes must keep up with the chains, but adapting them has a cost."""
    block_steps: int = 20
    """A block is a message to a worker, which must be worth its time."""
    block_size: int = 8
    """Two groups of four chains, so that numpy's cost a call is shared."""
    fewest_epochs: int = 20
    """Fewer would leave too little time to adapt in."""
    least_pace: float = 0.1
    """Known points cost nothing, so among integers each proposal counts as at least this share of an evaluation."""


TUNING = PisaaTuning()
