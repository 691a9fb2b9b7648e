"""The optimizers that need few runs, and the acquisitions."""

import calibra
from calibra_search.acquisitions import ExpectedImprovement, LowerConfidenceBound
from calibra_search.bayesian import Bayesian
from calibra_search.multistart import Multistart
from calibra_search.restarts import Restarts
from calibra_search.trust_region import TrustRegion

__all__ = ["Bayesian", "ExpectedImprovement", "LowerConfidenceBound", "Multistart", "Restarts", "TrustRegion"]


@calibra.hook
def calibra_plugins() -> dict[str, type[calibra.Plugin]]:
    return {
        "bayesian": Bayesian,
        "multistart": Multistart,
        "restarts": Restarts,
        "trust-region": TrustRegion,
        "expected-improvement": ExpectedImprovement,
        "lower-confidence-bound": LowerConfidenceBound,
    }
