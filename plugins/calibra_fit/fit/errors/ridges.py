"""The combinations of parameters that stay the same along a ridge, in words."""

from dataclasses import dataclass

import numpy as np

from calibra import Array, Indices, Pool, number
from calibra_fit.fit.errors.information import Information
from calibra_fit.fit.errors.tuning import TUNING
from calibra_fit.fit.result import Combination, Ridge
from calibra_fit.fit.slopes.scales import natural_slopes

_WITNESSES = 5
"""The stored runs that decide between a sum and a product where both would do, as they do when a = b."""
_ABSENT = 0.03
"""As a share of the largest effect in a combination: less is the slopes' error."""


@dataclass(frozen=True, eq=False)
class _Form:
    """A sum of values, or of their logarithms."""

    members: Indices
    weights: Array
    is_product: bool
    is_round: bool

    def of(self, values: Array) -> Array:
        own = values[..., self.members]
        return np.asarray(np.prod(own**self.weights, axis=-1) if self.is_product else own @ self.weights)

    def gradient(self, values: Array) -> Array:
        return np.asarray(self.weights * self.of(values) / values[self.members] if self.is_product else self.weights)

    def text(self, names: tuple[str, ...]) -> str:
        words = ""
        for j, weight in sorted(zip(self.members, self.weights, strict=True), key=lambda term: term[1] < 0):
            size, sign = number(abs(weight), 3), int(weight < 0)
            term = names[j] if size == "1" else f"{names[j]}^{size}" if self.is_product else f"{size} {names[j]}"
            words += f" {('×/' if self.is_product else '+−')[sign]} {term}" if words else term
        return words


def is_conclusive(information: Information, runs: Pool) -> bool:
    """Whether every direction is either measured or flat. Rough slopes show a ridge only if it has round numbers."""
    if not information.known or information.surely_flat:
        return information.known
    found = ridges(information, np.zeros_like(information.data), runs)
    return all(ridge.fixed and all(each.is_round for each in ridge.fixed) for ridge in found)


def ridges(information: Information, covariance: Array, runs: Pool) -> list[Ridge]:
    """A group of parameters for each ridge, or for each set of ridges that share any."""
    from scipy.sparse.csgraph import connected_components

    members = np.flatnonzero(information.on_ridge)
    if not len(members):
        return []
    space, effects = information.space, information.effects[members]
    values, slopes = space.decode(information.x), natural_slopes(space, information.x)
    # A combination is blind to what the covariance has along a ridge, but its rounded form is not quite.
    across = np.eye(len(values)) - information.along(information.ridges)
    covariance = across @ covariance @ across.T
    # In units of effect, so that the units of the parameters decide nothing.
    rows = _constant_along(information.tangents[members] * effects[:, None])
    _, group = connected_components((rows != 0).T @ (rows != 0), directed=False)
    found = {label: Ridge(names=[space.names[j] for j in members[group == label]]) for label in group.tolist()}
    for row in rows[(rows != 0).sum(1) > 1]:
        own = members[row != 0]
        form = _form(information, own, (row * effects)[row != 0] / slopes[own], runs)
        with np.errstate(all="ignore"):
            value, gradient = float(form.of(values)), form.gradient(values) * slopes[own]
            error = float(np.sqrt(gradient @ covariance[np.ix_(own, own)] @ gradient))
        # A product with very unequal powers may leave the range of floating point.
        if np.isfinite(value + error):
            combination = Combination(text=form.text(space.names), value=value, error=error, is_round=form.is_round)
            found[int(group[row != 0][0])].fixed.append(combination)
    return list(found.values())


def _constant_along(directions: Array) -> Array:
    """(p - k, p) sparse rows that are orthogonal to the k directions (p, k): a reduced echelon form."""
    from scipy.linalg import qr

    count, k = directions.shape
    # The pivots are the parameters that the others are measured against. Later ones win ties, as in a / b.
    basis = np.linalg.qr(directions)[0] * 1.1 ** np.linspace(0, 1, count)[:, None]
    order = qr(basis.T, pivoting=True)[2]
    pivots, others = order[:k], np.sort(order[k:])
    rows = np.eye(count)[others]
    rows[:, pivots] = -directions[others] @ np.linalg.pinv(directions[pivots])
    return np.where(np.abs(rows) > _ABSENT * np.abs(rows).max(1, keepdims=True, initial=0), rows, 0)


def _form(information: Information, members: Indices, gradient: Array, runs: Pool) -> _Form:
    """The sum or the product with this gradient in the values, whichever has round numbers."""
    values = information.space.decode(information.x)
    total = _Form(members, *_rounded(gradient, is_product=False))
    if not values[members].all():
        return total
    product = _Form(members, *_rounded(gradient * values[members], is_product=True))
    if (product.weights % 1 != 0)[values[members] < 0].any():
        return total
    if product.is_round != total.is_round:
        return product if product.is_round else total
    if product.weights.sum() == 0:  # A ratio's ridge is straight, so it is also that of a sum that happens to be 0.
        return product if product.is_round else total
    return min((product, total), key=lambda form: _misfit(form, information, runs))


def _rounded(weights: Array, *, is_product: bool) -> tuple[Array, bool, bool]:
    """The weights, scaled so that the first is positive and the least is 1, and made round if they nearly are."""
    weights = weights / np.abs(weights).min() * np.sign(weights[0])
    halves = np.round(2 * weights) / 2
    is_round = bool((np.abs(weights - halves) < TUNING.round_tolerance).all())
    return (halves if is_round else weights / weights[0]), is_product, is_round


def _misfit(form: _Form, information: Information, runs: Pool) -> float:
    """How badly the form predicts the runs that lie farthest along the ridge for the least change of outputs."""
    space, x, y, own = information.space, information.x, information.y, form.members
    values, jacobian = space.decode(x), information.slopes.jacobian
    offsets, changes = runs.x - x, runs.y - y
    along = np.linalg.norm(offsets[:, own] * information.effects[own], axis=1)
    with np.errstate(all="ignore"):
        rows = np.argsort(np.linalg.norm(changes, axis=1) / along**2)[:_WITNESSES]
        # The first member alone makes up for what the form's own curvature changes.
        gradient = form.gradient(values) * natural_slopes(space, x)[own]
        curved = form.of(runs.values[rows]) - form.of(values) - offsets[np.ix_(rows, own)] @ gradient
        misses = changes[rows] - offsets[rows] @ jacobian.T - np.outer(curved / gradient[0], jacobian[:, own[0]])
        return float(np.nan_to_num(np.log(np.linalg.norm(misses, axis=1) + 1e-300), nan=700).sum())
