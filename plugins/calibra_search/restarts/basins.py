"""What the ends of descents say about the basins, and whether a better one is likely to be left."""

from dataclasses import dataclass

import numpy as np

from calibra import Array, Conclusion, Indices
from calibra.numerics import SAME_OPTIMUM, SAME_POINT, gaps, nearest_rows
from calibra_search.restarts.doubt import Doubt
from calibra_search.restarts.tuning import TUNING
from calibra_search.trust_region.descent import Descent
from calibra_search.trust_region.runs import runnable
from calibra_search.trust_region.surrogate import SearchData, Surrogate


def separation(first: Descent, second: Descent) -> float:
    return float(np.linalg.norm(first.centre - second.centre))


def room_about(x: Array, visited: Array) -> Array:
    """(k,) the distance from each of x (k, d), the best first, to a better one or to where a descent has been."""
    from scipy.spatial.distance import cdist

    to_better = np.where(np.tri(len(x), k=-1, dtype=bool), cdist(x, x), np.inf)
    return np.asarray(np.minimum(to_better.min(axis=1, initial=np.inf), gaps(x, visited)))


def isolated_rows(room: Array) -> Indices:
    """The points with so much room that they may lie in basins of their own, as in multi-level single linkage."""
    return np.flatnonzero((room > SAME_POINT) & (room >= TUNING.isolation_share * room.max(initial=0)))


def between(data: SearchData, first: Descent, second: Descent) -> Array:
    """Where a run shows whether a ridge parts two optima: the hill-valley test."""
    share = TUNING.ridge_place
    return runnable(data.problem.space, (1 - share) * first.centre + share * second.centre)


def nearest_alike(descent: Descent, descents: list[Descent], rise: float) -> Descent | None:
    """The nearest earlier optimum whose value is within `rise` of this descent's."""
    optima = [each for each in descents if each.counted and each.phase != "merged"]
    alike = [each for each in optima if abs(each.level - descent.level) < rise]
    return min(alike, key=lambda each: separation(each, descent), default=None)


def same_valley(data: SearchData, first: Descent, second: Descent, rise: float) -> bool:
    """Whether two optima lie along one valley, whose floor varies by less than `rise`."""
    length = separation(first, second)
    if length < SAME_OPTIMUM:
        return True
    if data.runs.value_at(between(data, first, second)) < max(first.level, second.level) + rise:
        return True
    # The chord of a valley that bends leaves its floor, but points between its directions at the two ends.
    chord = second.centre - first.centre
    mean_projection = np.zeros((len(chord), len(chord)))
    for x in (first.centre, second.centre):
        _, _, matrix = Surrogate(data, x).quadratic(x)
        curvatures, axes = np.linalg.eigh(np.nan_to_num(matrix))
        flat = axes[:, curvatures <= max(2 * rise / length**2, TUNING.flat_curvature * curvatures[-1])]
        mean_projection += flat @ flat.T / 2
    flatness, axes = np.linalg.eigh(mean_projection)
    across = chord @ axes[:, flatness < TUNING.shared_flatness]
    return bool(np.linalg.norm(across) < TUNING.chord_error * length)


@dataclass
class RestartCounts:
    """Counts of ended descents."""

    fruitless: int = 0
    """Those since the best fit last improved."""
    agreed: int = 0
    """Those of them that came from afar to a best fit that was known."""
    strayed: int = 0
    """Those, of all but the first, that ended in a new basin."""
    scattered: int = 0
    """Those that agreed with another only in lying on the same flat ground."""

    def count(self, descent: Descent, twin: Descent | None, record: float, margin: float) -> float:
        """Count one that shares its basin with `twin`, and give its source's reward.

        Values within the margin of the `record` are as good.
        """
        if twin is None and record < np.inf:
            self.strayed += 1
        if twin is not None and separation(descent, twin) > TUNING.least_scatter:
            self.scattered += 1
        if descent.level < record - margin:
            self.fruitless = self.agreed = 0
            return 1.0
        self.fruitless += 1
        if twin is None or descent.source == "hop" or twin.level > record + margin:
            return 0.0
        self.agreed += 1
        return TUNING.reward_for_best

    def agree(self, doubt: Doubt, least: int) -> bool:
        """Each other basin that has turned up, and each degree of doubt, calls for more agreement."""
        usual = min(TUNING.agreeing[doubt] + self.strayed, TUNING.most_agreeing[doubt])
        return self.agreed >= max(usual, least + self.strayed if least else 0)

    @property
    def are_unsettled(self) -> bool:
        """Whether most descents have found a new basin each, and none has come back to the best fit."""
        return not self.agreed and 0 < self.fruitless < TUNING.fruitless_per_basin * self.strayed

    def are_fruitless(self, doubt: Doubt, least: int) -> bool:
        """While descents keep finding new basins and never the best one, many are unseen, and one may be better."""
        usual = TUNING.agreeing[Doubt.SOME]
        unseen = 0 if self.agreed else min(TUNING.fruitless_per_basin * self.strayed, max(TUNING.fruitless))
        return self.fruitless >= max(TUNING.fruitless[doubt] * max(least, usual) / usual, unseen)


class Basins:
    """The descents under the likelihood itself, and which of them share a basin."""

    def __init__(self, descents: list[Descent]) -> None:
        self.descents = descents

    @property
    def ranked(self) -> list[Descent]:
        return sorted(self.descents, key=lambda descent: descent.level)

    @property
    def leader(self) -> Descent:
        return min(self.descents, key=lambda descent: (descent.level, descent.phase == "merged"))

    def ahead_of(self, descent: Descent) -> Descent | None:
        """Another descent that stands at the same place, and no higher."""
        for other in self.descents:
            is_candidate = other is not descent and other.phase != "merged" and other.level <= descent.level
            if is_candidate and separation(other, descent) < SAME_OPTIMUM:
                return other
        return None

    def merge(self, descent: Descent, into: Descent) -> None:
        descent.end("merged")
        descent.twin = self.descents.index(into)

    def _home(self, descent: Descent) -> Descent:
        """The one that stands for its basin."""
        for _ in self.descents:
            if descent.phase != "merged" or descent.twin is None:
                break
            descent = self.descents[descent.twin]
        return descent

    def optima(self, best: Array) -> list[Array]:
        """The best, and then each other minimum."""
        optima = [best]
        for descent in self.ranked:
            if descent.phase == "converged" and gaps(descent.centre[None], np.array(optima))[0] > SAME_OPTIMUM:
                optima.append(descent.centre)
        return optima

    def conclusion(self, stopped: str | None, best: Array) -> Conclusion:
        """The optima, the value at each descent's end, and which optimum each reached."""
        optima = np.array(self.optima(best))
        leader = self.leader if self.descents else None
        ended = [each for each in self.ranked if each.value is not None and (each.counted or each is leader)]
        homes = np.array([self._home(each).centre for each in ended]).reshape(-1, len(best))
        nearest = np.array([nearest_rows(x, optima, 1)[0] for x in homes], dtype=np.intp)
        basins = np.where(gaps(homes, optima) <= SAME_OPTIMUM, nearest, -1)
        return Conclusion(stopped, optima, ends=np.array([each.level for each in ended]), basins=basins)
