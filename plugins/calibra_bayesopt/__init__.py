"""Optimizers that choose each run with an emulator, and acquisitions for them."""

import calibra
from calibra_bayesopt.acquisitions import ExpectedImprovement, LowerConfidenceBound
from calibra_bayesopt.bayesian import Bayesian
from calibra_bayesopt.trust_region import TrustRegion

__all__ = ["Bayesian", "ExpectedImprovement", "LowerConfidenceBound", "TrustRegion"]


@calibra.hook
def calibra_plugins() -> dict[str, type[calibra.Plugin]]:
    return {
        "bayesian": Bayesian,
        "trust-region": TrustRegion,
        "expected-improvement": ExpectedImprovement,
        "lower-confidence-bound": LowerConfidenceBound,
    }
