"""The tuning numbers of the standard errors."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ErrorTuning:
    flat_sd: float = 3.0
    """In ranges. Along a direction with a larger sd, the log-likelihood changes by 0.06 from bound to bound."""
    flat_factor: float = 10.0
    """Narrow bounds alone make nothing undetermined: the sd must also be so many times the value,"""
    surely_flat_sd: float = 30.0
    """or so many ranges, since a date's value says nothing of its scale."""
    clear: float = 3.0
    """A response counts as seen when it is so many times its error."""
    arithmetic: float = 1e-12
    """As a share of the diagonal, the least curvature that can be told from none."""
    absorbed: float = 1e-9
    """The same, of what nuisance parameters absorb: their profile is damped."""
    cancelled: float = 1e-5
    """Effects that cancel to this share are on a ridge. Three exponentials, which is as bad as fits get, reach 3e-5."""
    nearly_cancelled: float = 0.03
    """All that four printed digits can show. It counts if the combination has round numbers, as by chance few do."""
    wide_sd: float = 0.7
    """In lengths. A direction without a seen response is flat too, if its sd is known to exceed this."""
    member_share: float = 0.2
    """A parameter with this share of the largest effect along a ridge is on it, however imprecise it is."""
    pinned_sd: float = 0.3
    """In steps of an integer. With a smaller sd, the next whole numbers are ruled out."""
    prior_rise: float = 4.0
    """The second difference over which a prior's width is measured: 2 sds either side of a normal one."""
    smooth_prior: float = 10.0
    """A prior whose local curvature is within this factor of that has no kink or straight flank here."""
    round_tolerance: float = 0.05
    """How near a power or a factor must be to a half or a whole number, to be written as one."""
    conflict_level: float = 0.005
    """The most chance that the data of a sound study contradict one of its priors."""
    least_pull: float = 0.5
    """In standard errors. A prior that moves the fit less, as one with heavy tails does, has done no harm."""
    least_data_share: float = 0.2
    """Of the precision. Below it, the roughness of a prior's curvature would pass for a conflict."""
    level: float = 0.95


TUNING = ErrorTuning()
