"""The search for every mode: an optimizer, then mirror images of its best fit, then minima of a global emulator."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np
from pydantic import TypeAdapter

from calibra import (
    Array,
    FitContext,
    FittedEmulator,
    InputError,
    Objective,
    Optimizer,
    OptimizerChoice,
    Pool,
    Problem,
    Search,
    SearchContext,
    Space,
    StageContext,
    thinned,
)
from calibra.numerics import SAME_POINT, Noise, Warp, gaps, levenberg_marquardt, nearest_rows, new_rows
from calibra_fit import FitResult


@dataclass(frozen=True)
class _ModeSearchTuning:
    """Distances are in the unit cube. A mismatch is from the best fit's outputs, and is about 1 for a typical run."""

    # The first design, and the optimizer
    few_parameters: int = 5
    """With more, an affordable design is too sparse to reveal anything, so it and the trial runs are halved."""
    design_runs: int = 24
    design_share: float = 1 / 5
    search_share: float = 3 / 5
    """Of what is left. The rest is for other modes."""
    search_runs: int = 60
    search_runs_per_parameter: int = 40
    """A model that cannot fit the data would otherwise have the optimizer restart for as long as it may."""
    tolerance: float = 0.2
    """In log density. The design about a mode does the rest."""
    fewest_to_give_up: int = 10
    """Fewer runs without a likelihood show a small budget, not a wrong study."""

    # A stochastic simulator
    repeats: int = 3
    """At the best fit. They are also the first measure of the noise's covariance."""
    slight_noise: float = 0.05
    """The noise's variances, in sum, as a share of one measurement's. Less does not mislead a rough search."""
    slight_beside_misfit: float = 1e-3
    """Far from the fit, noise may be larger by this share of the misfit: it often shrinks with the outputs."""
    noisy_runs: int = 40
    noisy_runs_per_parameter: int = 15
    """Enough to find the basin. Averaging the noise is left to the design, which does it where it counts."""

    # Other modes
    most_mirrors: int = 6
    """Each costs a run."""
    as_good: float = 3.0
    """A mirror image within this much log density of the best is a mode."""
    most_emulated: int = 300
    resolution: float = 0.01
    """The global emulator keeps one run in each cell of this size, since optimizers leave crowds."""
    typical_distance: float = 0.15
    """Runs farther than this from every optimum show how much the outputs typically differ."""
    starts_at_runs: int = 16
    starts_at_random: int = 24
    """Descents on the emulator, which cost no runs."""
    alike: float = 0.25
    optimism: float = 0.5
    """A minimum whose mismatch may be as small as `alike`, within this many sds, is a candidate."""
    ridge_factor: float = 1.5
    ridge_height: float = 0.05
    """On the way to a known optimum the mismatch must rise so much, or the two lie in one valley."""
    same_candidate: float = 0.04
    same_optimum: float = 0.03
    confirming_distance: float = 0.02
    """Along each axis. A candidate that stands although a run is this near deserves a descent."""
    trial_runs: int = 16
    """At candidates, in all."""
    descent_runs: int = 8
    """For each parameter and two more: a few steps with fresh slopes."""
    worthless: float = 25.0
    """An optimum that falls short of the best by this much log density is no mode."""
    most_dead_ends: int = 2
    """One may be bad luck; after two the emulator has nothing to tell."""
    most_turns: int = 40


_TUNING = _ModeSearchTuning()


def _label_swaps(space: Space) -> list[list[int]]:
    """Orders of the parameters that swap two labels, in all pairs or all triples of parameters with equal bounds."""
    families: dict[tuple[float, float], list[int]] = {}
    for j, bounds in enumerate(zip(space.low, space.high, strict=True)):
        families.setdefault(bounds, []).append(j)
    orders = []
    for size in sorted({2, 3} & set(map(len, families.values()))):
        for first, second in combinations(range(size), 2):
            order = list(range(len(space)))
            for family in families.values():
                if len(family) == size:
                    order[family[first]], order[family[second]] = family[second], family[first]
            orders.append(order)
    return orders


def mirror_images(space: Space, x: Array) -> Array:
    """What x becomes under the symmetries that models often have: a change of labels, or of sign."""
    values = space.decode(x)
    signed = (space.low <= -values) & (-values <= space.high) & (values != 0)
    flips = list(np.eye(len(x), dtype=bool)[signed])
    if len(flips) > 1:
        flips.insert(0, signed)
    images = [values[order] for order in _label_swaps(space)]
    images += [np.where(flip, -values, values) for flip in flips]
    return space.encode(np.array(images[: _TUNING.most_mirrors]).reshape(-1, len(x)))


def rough_descent(restarts: int) -> Optimizer:
    settings = {"plugin": "trust-region", "tolerance": _TUNING.tolerance, "restarts": restarts}
    optimizer: Optimizer = TypeAdapter(OptimizerChoice).validate_python(settings)
    return optimizer


class _IgnoringNoise(Optimizer):
    """Searches as if runs had no noise, which takes half as many where the noise is slight."""

    optimizer: OptimizerChoice

    def start(self, problem: Problem, context: SearchContext) -> Search:
        return self.optimizer.start(replace(problem, noisy=False), context)


class ModeSearch:
    """Spends at most `budget` of the stage's runs."""

    def __init__(self, context: StageContext, budget: int, batch: int) -> None:
        self._context, self._budget, self._batch = context, budget, batch
        self._space = context.space
        self._objective = Objective(context.space, context.loss)
        self._noise_is_slight = True
        self.optima = np.empty((0, len(self._space)))
        self.finished = True
        """Whether the budget let it try every candidate."""

    @property
    def _left(self) -> int:
        return max(self._budget - self._context.spent, 0)

    def _for_this_space(self, runs: int) -> int:
        return runs if len(self._space) <= _TUNING.few_parameters else runs // 2

    def _ranked(self) -> tuple[Pool, Array]:
        """The runs with a finite objective and their values, the best first. Of very many outputs, only a sample."""
        pool = self._context.pool().usable
        value = self._objective.value(pool.x, pool.y)
        order = np.argsort(value, kind="stable")[: np.isfinite(value).sum()]
        return replace(pool, y=pool.y[:, thinned(pool.y.shape[1])]).where(order), value[order]

    def _run(self, name: str, x: Array) -> None:
        if len(x) > self._left:
            self.finished = False
        self._context.evaluate(name, x[: self._left])

    def _search(self, name: str, optimizer: Optimizer, budget: int, known: Pool | None = None) -> Array | None:
        reserve = 0
        if self._noise_is_slight:
            optimizer = _IgnoringNoise(optimizer=optimizer)
        else:
            reserve = max(budget - _TUNING.noisy_runs - _TUNING.noisy_runs_per_parameter * len(self._space), 0)
        search = self._context.search
        return search(name, optimizer, budget=budget, batch=self._batch, known=known, noisy_reserve=reserve).optima

    def _repeats_agree(self, name: str, repeats: int, share_of_misfit: float = 0) -> bool:
        """Repeat the best run. Is the noise slight beside the measurements', or beside a share of the misfit?"""
        context, loss = self._context, self._context.loss
        best = self._ranked()[0].where(np.arange(1))
        context.repeat(name, *np.repeat(best.run, min(repeats, self._left)).tolist())
        pool = context.pool().usable
        there = pool.where(gaps(pool.x, best.x) <= SAME_POINT)
        y = pool.y[pool.run == best.run][0]
        slope, weights = loss.slope(y, loss.profile(y))
        misfit = (slope[weights > 0] ** 2 / weights[weights > 0]).sum()
        return bool(weights @ Noise.of(there.x, there.y).sd ** 2 <= _TUNING.slight_noise + share_of_misfit * misfit)

    def explore(self, stated: Optimizer | None) -> None:
        """Fill `optima`. They stay empty if the budget ends before any run has a likelihood."""
        fit = self._context.result("fit", FitResult)
        self._context.design(min(self._for_this_space(_TUNING.design_runs), int(_TUNING.design_share * self._left)))
        found = self._optimize(stated, after_fit=fit is not None and fit.stopped == "converged")
        if not len(found):
            return
        named = [fit.held | each.parameters for each in fit.optima] if fit else []
        earlier = [[each[name] for name in self._space.names] for each in named]
        self.optima = np.vstack([found, self._space.encode(np.reshape(earlier, (-1, len(self._space))))])
        self._try_mirror_images()
        self._try_candidates()

    def _optimize(self, stated: Optimizer | None, *, after_fit: bool) -> Array:
        """(k, d) the optimizer's optima. It searches again if noise turns out to have misled it."""
        context = self._context
        tested = len(self._ranked()[0]) > 0
        if tested:
            self._noise_is_slight = self._repeats_agree("first repeat", 1, _TUNING.slight_beside_misfit)
        most = _TUNING.search_runs + _TUNING.search_runs_per_parameter * len(self._space)
        budget = min(int(_TUNING.search_share * self._left), most)
        found = self._search("search", stated or rough_descent(0 if after_fit else 1), budget)
        if not len(self._ranked()[0]):
            if len(context.pool()) < _TUNING.fewest_to_give_up:
                return self.optima
            raise InputError(
                f"[posterior]: the likelihood is zero at each of the {len(context.pool())} runs, so no chain can "
                "start. Try `calibra simulate`, and check the bounds and the data."
            )
        if context.noisy or not tested:
            agree = self._repeats_agree("repeats", _TUNING.repeats if context.noisy else 1)
            if self._noise_is_slight and not agree:
                self._noise_is_slight = False
                found = self._search("search again", stated or rough_descent(0), self._left // 2)
        return self._ranked()[0].x[:1] if found is None or not len(found) else found

    def _try_mirror_images(self) -> None:
        images = mirror_images(self._space, self.optima[0])
        self._run("mirror images", images[new_rows(images, self._context.pool().x)])
        ranked, value = self._ranked()
        as_good = ranked.x[value < value[0] + _TUNING.as_good]
        self.optima = np.vstack([self.optima, images[gaps(images, as_good) <= SAME_POINT]])

    def _try_candidates(self) -> None:
        """Run the global emulator's minima, and descend from those that stand once it has learnt from such a run."""
        d = len(self._space)
        dead_ends = trials = 0
        tried = self.optima
        for turn in range(_TUNING.most_turns):
            ranked = self._ranked()[0]
            given_up = dead_ends >= _TUNING.most_dead_ends or trials >= self._for_this_space(_TUNING.trial_runs)
            if given_up or len(ranked) < d + 2:
                return
            candidates = self._candidates(ranked, tried, self._context.rng("leads", turn))
            if not len(candidates):
                return
            if not self._left:
                break
            confirmed = candidates[gaps(candidates, ranked.x) < _TUNING.confirming_distance * np.sqrt(d)]
            if len(confirmed):
                end = self._descend_from(f"candidate {turn}", confirmed[0], ranked)
                if self._is_dead_end(end):
                    dead_ends += 1
                tried = np.vstack([tried, confirmed[0], end])
                self.optima = np.vstack([self.optima, end])
            else:
                chosen = candidates[: max(self._batch, 2)]
                trials += len(chosen)
                self._run(f"candidates {turn}", chosen)
        self.finished = False

    def _descend_from(self, name: str, start: Array, ranked: Pool) -> Array:
        """(d,) the optimum near the start. Better runs are hidden, or the optimizer would start from them."""
        known = ranked.where(np.arange(nearest_rows(start, ranked.x, 1)[0], len(ranked)))
        budget = min(self._left, _TUNING.descent_runs * (len(start) + 2))
        ends = self._search(name, rough_descent(0), budget, known)
        return np.asarray(known.x[0] if ends is None or not len(ends) else ends[0])

    def _is_dead_end(self, end: Array) -> bool:
        ranked, value = self._ranked()
        shortfall = value[nearest_rows(end, ranked.x, 1)[0]] - value[0]
        worthless = shortfall > _TUNING.worthless and not self._context.noisy
        return bool(worthless or gaps(end[None], self.optima)[0] < _TUNING.same_optimum)

    def _mismatch_emulator(self, ranked: Pool, rng: np.random.Generator) -> FittedEmulator | None:
        """An emulator, over the whole cube, of the outputs less the best run's; None if no run tells their scale."""
        one_a_cell = np.unique(np.round(ranked.x / _TUNING.resolution), axis=0, return_index=True)[1]
        runs = ranked.where(np.sort(rng.permutation(one_a_cell)[: _TUNING.most_emulated]))
        far = gaps(runs.x, self.optima) > _TUNING.typical_distance
        if not far.any():
            return None
        typical = np.median(np.abs(runs.y[far] - ranked.y[0]), axis=0)
        varies = typical > 0
        if not varies.any():
            return None
        mismatch = Warp(typical[varies], ranked.y[0, varies]).forward(runs.y[:, varies])
        return self._context.emulator.fit(runs.x, mismatch, FitContext(noisy=self._context.noisy, quick=True))

    def _minima(self, model: FittedEmulator, rng: np.random.Generator) -> Array:
        """(k, d) of the emulated mismatch: from far runs, at random, and from the optima's neighbouring integers."""
        space, d = self._space, len(self._space)

        def quadratics(x: Array) -> tuple[Array, Array, Array]:
            mean, jacobian = model.mean(x), model.jacobian(x)
            return (mean**2).sum(1) / 2, (mean[:, None] @ jacobian)[:, 0], jacobian.swapaxes(1, 2) @ jacobian

        far = model.x[gaps(model.x, self.optima) > _TUNING.typical_distance]
        starts = np.vstack([far[: _TUNING.starts_at_runs], rng.random((_TUNING.starts_at_random, d))])
        # Rough, since a real descent follows, and with first steps that stay in the start's own part of the cube.
        descend = partial(levenberg_marquardt, quadratics, scale=0.3, tolerance=1e-3, iterations=30)
        ends = descend(starts)[0]
        if space.integer.any():
            steps = np.vstack([np.eye(d)[space.integer], -np.eye(d)[space.integer]])
            beside = space.encode(np.clip(space.decode(self.optima)[:, None] + steps, space.low, space.high))
            starts = space.snap(np.vstack([ends, beside.reshape(-1, d)]))
            ends = descend(starts, free=~space.integer)[0]
        return ends

    def _candidates(self, ranked: Pool, tried: Array, rng: np.random.Generator) -> Array:
        """Where an emulator of all runs expects the best fit's outputs again, behind a ridge from each `tried`."""
        model = self._mismatch_emulator(ranked, rng)
        if model is None:
            return tried[:0]
        minima = self._minima(model, rng)
        prediction = model.predict(minima)
        mismatch = _root_mean_square(prediction.mean)
        promising = mismatch - _TUNING.optimism * _root_mean_square(prediction.sd) < _TUNING.alike
        pool, known = self._context.pool(), tried
        for x in minima[promising][np.argsort(mismatch[promising], kind="stable")]:
            is_new = gaps(x[None], np.vstack([known, pool.x[pool.failed]]))[0] > _TUNING.same_candidate
            if is_new and _behind_ridge(self._space, model, x, known):
                known = np.vstack([known, x])
        return known[len(tried) :]


def _root_mean_square(outputs: Array) -> Array:
    return np.asarray(np.sqrt((outputs**2).mean(-1)))


def _behind_ridge(space: Space, model: FittedEmulator, x: Array, others: Array) -> bool:
    """Whether the mismatch rises on the straight way from x to each of the others: the hill-valley test."""
    ways = x + np.linspace(0, 1, 9)[:, None, None] * (others - x)
    mismatch = _root_mean_square(model.mean(space.snap(ways.reshape(-1, len(x))))).reshape(len(ways), -1)
    at_ends = np.maximum(mismatch[0], mismatch[-1])
    return bool((mismatch.max(0) > _TUNING.ridge_factor * at_ends + _TUNING.ridge_height).all())
