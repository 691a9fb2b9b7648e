"""The tuning numbers of the slopes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SlopeTuning:
    first_share: tuple[float, float] = (1e-4, 3e-3)
    """The response of an axis step, as a share of the size: clear of a solver's jitter, and still straight."""
    least_noise: float = 1e-9
    """As a share of the size. No step is made so short that one jump of an adaptive solver would swamp it."""
    shortest_step: float = 1e-13
    """In the unit cube, where doubles are 1e-16 apart."""
    longest_step: float = 0.25
    """As a share of a length: the step along a direction in which nothing has shown so far."""
    far_step: float = 0.4
    """As a share of the range, for a parameter that a short step has shown no effect of."""
    no_response: float = 1e-7
    """As a share of the response aimed at. The trip through the unit cube moves other values by a last digit."""
    clear: float = 3.0
    """A response counts as seen when it is so many times its error."""
    bending: float = 3.0
    """A response r leaves the outputs' plane by at most so many times r² / size. For a decay it is about 2."""
    neighbours: int = 3
    """Stored runs for each term of a plane, for a first guess at the slopes."""
    close_neighbours: int = 2
    """For each parameter, for a second guess from the very nearest."""
    noise_range: float = 10.0
    """Steps are made for no less than a tenth of the noise that is assumed, so a later fit can use them again."""
    unseen_slope: float = 1e3
    """In sizes for each length: the error of a slope that nothing has measured."""
    noise_runs: int = 3
    """The nearest stored runs that show a solver's jitter. Farther ones show mostly curvature."""
    reuse_factor: float = 5.0
    """A stored run stands in for a step if its length is within this factor,"""
    reuse_angle: float = 0.05
    """and its parts along the other steps are at most this share of that."""
    printed_runs: int = 8
    """Runs in which to count the printed digits. All end in 0 only once in 1e8 times."""
    most_printed_digits: int = 9
    """Rounding beyond these is below `least_noise`."""

    emulated_neighbours: int = 10
    """Runs for each term of a plane, for a deterministic simulator's emulator."""
    longest_noisy_step: float = 1.0
    """As a share of a length. Steps to both sides cancel most of the bending, which loud noise would hide anyway."""
    noisy_response: float = 8.0
    """Of a stochastic simulator's steps, in units of its noise: the curvature is then right to about 2%."""


TUNING = SlopeTuning()
