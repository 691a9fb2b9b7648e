"""Where one mode's next runs go, and whether its emulator is ready to be checked."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calibra import Array
from calibra.numerics import SAME_POINT, Particles, gaps, in_blocks, new_rows
from calibra_posterior.mode_model import ModeModel
from calibra_posterior.modes import Mode, extent
from calibra_posterior.noise_error import noise_error


@dataclass(frozen=True)
class _DesignTuning:
    noisy_share: float = 0.05
    """Above this share of the variance, the simulator's noise has to be averaged and measured."""
    averaging_runs: int = 150
    averaging_runs_per_parameter: int = 25
    """Where its noise dominates. They bring the error of the simulator's mean to about a tenth of a posterior sd."""
    central_window: float = 4.0
    """In log density, for each parameter and one more. Only runs this near the best count towards that average."""
    repeats_per_direction: int = 70
    """The covariance's error moves the means through each direction of noise that the fit cannot absorb."""
    repeats: tuple[int, int] = (170, 400)
    """The fewest give the posterior's sds to about 5%. The most keep a study within its default budget."""
    aimed_noise_error: float = 0.12
    most_noise_error: float = 0.15
    """In posterior sds. Such an error costs a 95% interval a quarter of a per cent of its coverage."""
    replicates: int = 3
    """Runs at each point while repeats are missing, which then are two thirds of them."""
    density_power: float = 0.3
    """Runs go by the emulator's variance times this power of the density, which is low to favour the tails."""
    outgrown: float = 1.5
    """In reaches: half way to where the emulator is cut off. A tenth of the draws beyond it show a larger mode."""
    most_beyond: float = 0.03
    """Of the tempered draws, past the last run along a ridge. The emulator's error there can cut off a whole tail."""
    boundary_weight: float = 5.0
    most_on_boundaries: float = 0.6
    """Doubtful boundaries get `boundary_weight` times their share of the draws, up to this share of a round."""


_TUNING = _DesignTuning()


@dataclass(frozen=True, eq=False)
class ModeDesign:
    """Draws of one mode's emulated posterior, and of the same `tempered` to reach into its tails."""

    model: ModeModel
    particles: Particles
    tempered: Particles
    relaxed: Particles | None = None
    """The tempered draws again, had the integers been free to take any real value."""

    @property
    def _extent(self) -> Array:
        """(k, d) the draws that show how far the mode reaches."""
        target = self.model.target
        if self.relaxed is None:
            return self.tempered.z[:, : target.d]
        return np.vstack([target.snap(self.tempered.z), self.relaxed.z[:, : target.d]])

    @cached_property
    def mode(self) -> Mode:
        """The mode as these draws show it."""
        target = self.model.target
        return Mode(
            *extent(target.space, self._extent),
            u=np.median(self.particles.z[:, target.d :], axis=0),
            proposal=self.tempered.tails or self.tempered.mixture,
            log_mass=self.particles.log_mass,
            hyperparameters=self.model.fitted.hyperparameters,
        )

    @property
    def has_grown(self) -> bool:
        """Whether the draws spread so far beyond the emulator's mode that its limits may have stopped them."""
        return bool(np.quantile(self.model.mode.distance(self._extent), 0.9) > _TUNING.outgrown * self.model.mode.reach)

    @property
    def is_noisy(self) -> bool:
        return self.model.noise_share > _TUNING.noisy_share

    def _variance(self, mean: Array, sd: Array, u: Array, root: Array | None) -> Array:
        """(k,) the variance of the log-likelihood to second order, if the outputs' errors were independent."""
        target = self.model.target
        slope = target.slope(target.marginalise(mean, u, root))
        return np.asarray(np.nan_to_num(((slope * sd) ** 2 + (self.model.precisions * sd**2) ** 2 / 2).sum(1)))

    def _overconfidence(self) -> float:
        """The log-likelihood's squared errors in cross-validation, over what the emulator expected of them."""
        target, fitted = self.model.target, self.model.fitted
        left_out = fitted.cross_validate()
        u, root = np.tile(self.mode.u, (len(fitted.x), 1)), self.model.root(fitted.x)
        real = target.log_likelihood(fitted.y, u, root)
        errors = np.clip(np.nan_to_num(real - target.log_likelihood(left_out.mean, u, root)), -1e3, 1e3)
        # Tempered, since typical draws fall d / 2 short of the best and would otherwise count for nothing.
        weights = np.exp((real - real.max()) / (target.d + 2))
        expected = in_blocks(self._variance, left_out.mean, left_out.sd, u, root, width=self.model.width)
        return float(weights @ errors**2 / (weights @ expected + 1e-300))

    def forecast(self) -> float:
        """The sd of the log-likelihood's error over the posterior: the emulator's own, scaled by cross-validation."""
        target, z = self.model.target, self.particles.z

        def variance(x: Array, u: Array) -> Array:
            prediction = self.model.fitted.predict(x)
            return self._variance(prediction.mean, prediction.sd, u, self.model.root(x))

        variances = in_blocks(variance, target.snap(z), z[:, target.d :], width=self.model.width)
        return float(np.sqrt(self._overconfidence() * variances.mean()))

    @cached_property
    def noise_error(self) -> float:
        """The standard error, in posterior sds, that estimating the simulator's noise leaves in a mean."""
        rng = np.random.default_rng(0)  # Any draws will do.
        return noise_error(self.model, self.particles.z, rng) if self.is_noisy else 0.0

    @property
    def noise_is_averaged(self) -> bool:
        """Whether the runs say enough of the simulator's mean and noise, though a budget may have cut them short."""
        return self.missing_runs() <= len(self.model.runs.y) and self.noise_error <= _TUNING.most_noise_error

    def _missing_repeats(self) -> int:
        """How many more degrees of freedom the noise's covariance needs."""
        noise = self.model.noise
        if noise is None:
            return 0
        unabsorbed = noise.root.shape[1] - self.model.target.d
        wanted = np.clip(_TUNING.repeats_per_direction * unabsorbed, *_TUNING.repeats) * self.model.noise_share**2
        if noise.dof >= int(wanted) and self.is_noisy:
            wanted = noise.dof * (self.noise_error / _TUNING.aimed_noise_error) ** 2
        return max(int(wanted) - noise.dof, 0)

    @property
    def replicates(self) -> int:
        """How often to run each new point."""
        return _TUNING.replicates if self._missing_repeats() else 1

    def missing_runs(self) -> int:
        """How many more runs a stochastic simulator needs, for its mean and for its noise."""
        model, d = self.model, self.model.target.d
        for_noise = self._missing_repeats() * _TUNING.replicates // (_TUNING.replicates - 1)
        if not self.is_noisy:
            return for_noise
        wanted = model.noise_share * (_TUNING.averaging_runs + _TUNING.averaging_runs_per_parameter * d)
        central = model.runs.count[model.shortfall < _TUNING.central_window * (d + 1)].sum()
        return max(int(wanted - central), for_noise)

    @cached_property
    def _unexplored_ends(self) -> Array:
        """(k, d) a draw near each end of a ridge, or of an integer's values, that lies well beyond the runs."""
        x, runs, frame = self.model.target.snap(self.tempered.z), self.model.runs.x, self.mode.frame
        axes = frame.space.integer if frame.rescaled is None else frame.space.integer | frame.rescaled
        along, covered = np.c_[x[:, axes], -x[:, axes]], np.c_[runs[:, axes], -runs[:, axes]].max(0)
        unexplored = (along > covered + SAME_POINT).mean(0) > _TUNING.most_beyond
        ends = np.argsort(-along[:, unexplored], axis=0)[int(_TUNING.most_beyond / 3 * len(x))]
        return np.asarray(x[np.unique(ends)])

    def is_ready(self, tolerance: float) -> bool:
        if self.missing_runs() or not self.model.encloses(self.model.target.snap(self.particles.z)):
            return False
        return self.is_noisy or (not len(self._unexplored_ends) and self.forecast() < tolerance)

    def next_points(self, count: int, rng: np.random.Generator) -> Array:
        """Up to `count` points: at unexplored ends, along doubtful boundaries, and where the emulator is unsure."""
        model = self.model
        x = model.target.snap(np.vstack([self.tempered.z, self.particles.z[::2]]))
        if self.is_noisy:
            return x[rng.permutation(len(x))[:count]]
        unrun = new_rows(x, model.runs.x)
        if not len(unrun):
            return x[:0]
        x, log_density = x[unrun], np.append(self.tempered.log_density, self.particles.log_density[::2])[unrun]
        worth = np.exp(_TUNING.density_power * (log_density - log_density.max())) + 1e-300

        doubtful = np.flatnonzero(model.doubtful(x))
        share = min(_TUNING.boundary_weight * len(doubtful) / len(x), _TUNING.most_on_boundaries)
        order = np.argsort(model.margin(x[doubtful]) / worth[doubtful])
        chosen: list[int] = doubtful[order][: round(share * count)].tolist()
        ends = np.flatnonzero(gaps(x, self._unexplored_ends) <= SAME_POINT).tolist()
        chosen = list(dict.fromkeys(ends + chosen))[:count]
        fitted, latest = model.fitted, list(chosen)
        for _ in range(min(count, len(x)) - len(chosen)):
            if latest:
                fitted = fitted.condition(x[latest])
            gains = (model.squared_errors(fitted, x) + 1e-300) * worth
            gains[chosen] = -1
            latest = [int(gains.argmax())]
            chosen += latest
        return x[chosen]
