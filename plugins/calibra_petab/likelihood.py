"""The likelihood of a PEtab problem."""

from calibra import Description, Fault, Likelihood, Loss, Observations, StudyFile
from calibra_petab.problem import load_problem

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
    use_nominal_values: bool = True
    """Whether the search for the best scales, offsets and noise levels starts from their nominal values."""

    def bind(self, observations: Observations) -> Loss:
        from calibra_petab.loss import PetabLoss

        return PetabLoss(load_problem(self.problem), observations, self.use_nominal_values)

    def describe(self) -> Description:
        return Description("the observables and noise of the PEtab problem")

    def remedy(self, fault: Fault) -> str:
        return _REMEDIES[fault]
