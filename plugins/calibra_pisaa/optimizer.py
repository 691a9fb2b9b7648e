"""The `pisaa` optimizer."""

from calibra import Description, InputError, Minimum, Optimizer, Problem, Search, SearchContext
from calibra_pisaa.blocks import BlockSearch
from calibra_pisaa.evaluations import AnnealThenPolish, minimize_here
from calibra_pisaa.settings import PisaaSettings


class Pisaa(PisaaSettings, Optimizer):
    """Interacting annealed chains, then a local polish. For many local minima and thousands of evaluations."""

    def start(self, problem: Problem, context: SearchContext) -> Search:
        if self.ship == "evaluations":
            return AnnealThenPolish(self, problem, context)
        if problem.function is None:
            raise InputError('this search has no function that can be sent in blocks. Set ship = "evaluations".')
        return BlockSearch(self, problem, problem.function, context)

    def minimize(self, problem: Problem, context: SearchContext) -> Minimum:
        if problem.function is not None:
            if self.ship == "blocks":
                return BlockSearch(self, problem, problem.function, context).minimize(problem.budget)
            # Among integers the polish must know the annealing's points, or it would evaluate them again.
            if not problem.space.integer.all():
                return minimize_here(self, problem, problem.function, context)
        return super().minimize(problem, context)

    def describe(self) -> Description:
        method = "parallel and interacting stochastic approximation annealing (Karagiannis et al., 2017)"
        references = ["Karagiannis, Konomi, Lin and Liang (2017). Statistics and Computing 27. arXiv:1508.04876."]
        if self.preset == "auto":
            method += ", with covariance matrix adaptation where the budget allows (Hansen, 2016)"
            references.append("Hansen (2016). The CMA evolution strategy: a tutorial. arXiv:1604.00772.")
        return Description(method, references)
