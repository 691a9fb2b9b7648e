"""The built-in likelihoods."""

import calibra
from calibra_likelihoods.gaussian import Gaussian


@calibra.hook
def calibra_plugins() -> dict[str, type[calibra.Plugin]]:
    return {"gaussian": Gaussian}
