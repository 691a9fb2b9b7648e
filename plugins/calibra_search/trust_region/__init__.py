"""The `trust-region` optimizer: it emulates the outputs near a good run, and computes the likelihood from them."""

from typing import ClassVar

from pydantic import NonNegativeInt, PositiveFloat

from calibra import Description, InputError, Optimizer, Problem, Search, SearchContext


class TrustRegion(Optimizer):
    """Descends on an emulator of the outputs, then starts again elsewhere while a better basin is likely."""

    emulates: ClassVar[bool] = True
    stops_itself: ClassVar[bool] = True

    tolerance: PositiveFloat = 0.001
    """A descent ends when it can gain less than this, in units of log-likelihood."""
    restarts: NonNegativeInt | None = None
    """How many descents from elsewhere must at least reach the same fit; 0: none. Without it: as the residuals ask."""
    rivals: bool = False
    """Whether to look on, once the best fit stands, for other optima that fit about as well."""

    def start(self, problem: Problem, context: SearchContext) -> Search:
        from calibra_search.restarts.local import trust_region
        from calibra_search.restarts.search import GlobalSearch

        if context.emulator is None:
            raise InputError(
                "trust-region needs an emulator, so it cannot be an inner search. Use multistart or pisaa."
            )
        return GlobalSearch(
            problem, context, context.emulator, trust_region, self.tolerance, self.restarts, self.rivals
        )

    def describe(self) -> Description:
        return Description("a trust-region search on an emulator of the outputs")
