"""The likelihood of a PEtab problem. `measurements` defines the symbols."""

import numpy as np

from calibra import Array, Description, Fault, InputError, Likelihood, Loss, Observations, Parameter, Space, StudyFile
from calibra.numerics import damped_solve
from calibra_petab.measurements import Measurements, log_factors, scatter
from calibra_petab.problem import PetabProblem, load_problem
from calibra_petab.profiling import Profiler

_REMEDIES = {
    "wide": "If the noise is larger than the tables say, estimate the noiseParameters, within wide bounds.",
    "narrow": "Correct the noiseFormula or the noiseParameters, or estimate them.",
    "correlation": "PEtab's noise is independent, so if it drifts, average neighbouring measurements.",
    "offsets": "If each experiment has a scale or an offset of its own, estimate it through observableParameters.",
    "spread": "Let the noiseFormula grow with the observable, or set observableTransformation to log.",
    "tails": "If such values are to be expected, set noiseDistribution to laplace.",
}


class PetabLikelihood(Likelihood):
    """The observables and noise models of a PEtab problem. The simulator `petab` chooses this for you."""

    problem: StudyFile
    """The problem's YAML file."""

    def bind(self, observations: Observations) -> Loss:
        return PetabLoss(load_problem(self.problem), observations)

    def describe(self) -> Description:
        return Description("the observables and noise of the PEtab problem")

    def remedy(self, fault: Fault) -> str:
        return _REMEDIES[fault]


class PetabLoss(Loss):
    """Its cells are the model's parts of the observables; its nuisance parameters are the rest."""

    def __init__(self, problem: PetabProblem, observations: Observations) -> None:
        # Rows tell apart replicates that differ only in their scale or noise. The header is row 1.
        by_row = dict(enumerate(problem.measurements, 2))
        each = []
        for i, row in enumerate(observations.row.tolist()):
            one = by_row.get(row)
            if one is None or (one.cell, one.value) != (observations.cell[i], observations.value[i]):
                raise InputError(
                    f"{observations.where(i)}: this is not the PEtab problem's measurement. "
                    "Edit its measurement table and remove [data], or choose another likelihood."
                )
            each.append(one)
        space = Space({name: Parameter(**keys) for name, keys in problem.nuisance.items()})
        # Decided on the whole problem, so that y means the same for any subset of the observations.
        self._measurements = Measurements(each, space.names, log_factors(problem.measurements))
        self._profiler = Profiler(each, self._measurements, space)
        super().__init__(observations, nuisance=space, cells=self._measurements.cells)

    def transform(self, outputs: Array) -> Array:
        logged = self._measurements.logged
        return np.where(logged, np.log(np.where(outputs > 0, outputs, np.nan)), outputs) if logged.any() else outputs

    def _predict(self, y: Array, nuisance: Array) -> tuple[Array, Array]:
        return self._measurements.predict(self._measurements.vector(y, nuisance))

    def value(self, y: Array, nuisance: Array) -> Array:
        return np.asarray(self._measurements.costs(*self._predict(y, nuisance)).sum(-1))

    def profile(self, y: Array) -> Array:
        return self._profiler.profile(y) if len(self.nuisance) else np.empty((*y.shape[:-1], 0))

    def _linearise(self, y: Array, nuisance: Array) -> tuple[Array, Array, tuple[Array, Array, Array, Array]]:
        """The derivatives of the mean and the noise in each slot, with outputs taken as y, and the costs' slopes."""
        measurements, m = self._measurements, len(self.cells)
        v = measurements.vector(y, nuisance)
        chain = np.ones_like(v)
        chain[..., :m] = np.where(measurements.logged, v[..., :m], 1)
        of_mean, of_noise = (each * chain[..., measurements.slots] for each in measurements.derivatives(v))
        return of_mean, of_noise, measurements.slopes(*measurements.predict(v))

    def slope(self, y: Array, nuisance: Array) -> tuple[Array, Array]:
        of_mean, of_noise, slopes = self._linearise(y, nuisance)
        in_mean, in_noise, mean_weight, noise_weight = (each[..., None, :] for each in slopes)
        m = len(self.cells)
        cells = np.minimum(self._measurements.slots, m)
        gradient = scatter(in_mean * of_mean + in_noise * of_noise, cells, m + 1)
        weights = scatter(mean_weight * of_mean**2 + noise_weight * of_noise**2, cells, m + 1)
        return gradient[..., :m], weights[..., :m]

    def _matrix(self, y: Array, nuisance: Array, directions: Array, extra: int) -> Array:
        """The Gauss-Newton matrix along `directions`, and then along the first `extra` nuisance parameters."""
        of_mean, of_noise, (_, _, mean_weight, noise_weight) = self._linearise(y, nuisance)
        slots, m = self._measurements.slots, len(self.cells)
        along = directions[..., np.minimum(slots, m - 1), :]
        matrix = np.zeros(())
        for derivatives, weight in ((of_mean, mean_weight), (of_noise, noise_weight)):
            in_outputs = np.einsum("...ln,...lnk->...nk", np.where(slots < m, derivatives, 0), along)
            in_nuisance = self._profiler.jacobian(derivatives, np.arange(extra))
            jacobian = np.concatenate([in_outputs, np.broadcast_to(in_nuisance, (*in_outputs.shape[:-1], extra))], -1)
            matrix = matrix + jacobian.mT @ (weight[..., None] * jacobian)
        return matrix

    def curvature(self, y: Array, nuisance: Array, directions: Array) -> Array:
        return self._matrix(y, nuisance, directions, 0)

    def profiled_curvature(self, y: Array, nuisance: Array, directions: Array) -> Array:
        k, p = directions.shape[-1], len(self.nuisance)
        matrix = self._matrix(y, nuisance, directions, p)
        own = matrix[..., k:, k:] + self._profiler.prior_terms(nuisance)[1][..., None] * np.eye(p)
        absorbed = matrix[..., :k, k:] @ damped_solve(own, matrix[..., k:, :k], self._profiler.free(nuisance))
        return np.asarray(matrix[..., :k, :k] - absorbed)

    def fitted(self, y: Array, nuisance: Array) -> Array:
        return self._measurements.natural(self._predict(y, nuisance)[0])

    def residuals(self, y: Array, nuisance: Array) -> Array:
        return np.asarray(self._measurements.z - self._predict(y, nuisance)[0])

    def standardised(self, y: Array, nuisance: Array, rng: np.random.Generator) -> Array:
        from scipy.special import ndtri_exp

        mean, noise = self._predict(y, nuisance)
        t = (self._measurements.z - mean) / noise
        return np.asarray(np.where(self._measurements.laplace, -np.sign(t) * ndtri_exp(-np.abs(t) - np.log(2)), t))

    def replicate(self, y: Array, nuisance: Array, rng: np.random.Generator) -> Array:
        mean, noise = self._predict(y, nuisance)
        draws = np.where(self._measurements.laplace, rng.laplace(size=mean.shape), rng.standard_normal(mean.shape))
        return self._measurements.natural(mean + noise * draws)
