"""The built-in likelihoods."""

import calibra
from calibra_likelihoods.auto import Auto
from calibra_likelihoods.counts import NegativeBinomial, Poisson
from calibra_likelihoods.gaussian import Gaussian, StudentTLikelihood
from calibra_likelihoods.random_effects import RandomEffects

__all__ = ["Auto", "Gaussian", "NegativeBinomial", "Poisson", "RandomEffects", "StudentTLikelihood"]


@calibra.hook
def calibra_plugins() -> dict[str, type[calibra.Plugin]]:
    return {
        "auto": Auto,
        "gaussian": Gaussian,
        "student-t": StudentTLikelihood,
        "random-effects": RandomEffects,
        "poisson": Poisson,
        "negative-binomial": NegativeBinomial,
    }
