"""Normal and Student-t noise, in the form that the user names."""

from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from calibra import Fault, InputError, Loss, Observations
from calibra_likelihoods.form import NoiseForm
from calibra_likelihoods.levels import refuse_first
from calibra_likelihoods.parts import Part, SumOfParts
from calibra_likelihoods.profiling import check_priors
from calibra_likelihoods.scatter import ScatterLoss

_FEWEST_FOR_SHAPE = 4
"""An output with fewer measured values has a level alone."""
_USUAL_DOF = 4.0


class Gaussian(NoiseForm):
    """Normal noise."""

    def bind(self, observations: Observations) -> Loss:
        return _bound(self, observations)

    @property
    def normal_noise(self) -> bool:
        return self.correlation is None

    def remedy(self, fault: Fault) -> str | None:
        if fault == "tails":
            return 'If such values are part of the noise, set plugin = "student-t" under [likelihood].'
        return _remedy(self, fault)


class StudentTLikelihood(NoiseForm):
    """Heavy-tailed noise, which outliers hardly move. Its `sd` is the density's scale."""

    dof: PositiveFloat | Literal["estimated"] = _USUAL_DOF
    """The degrees of freedom. Fewer make the tails heavier."""

    @property
    def tails(self) -> float | Literal["estimated"]:
        return self.dof

    def bind(self, observations: Observations) -> Loss:
        return _bound(self, observations)

    def remedy(self, fault: Fault) -> str | None:
        if fault == "tails":
            return "If such values are part of the noise, lower dof under [likelihood]."
        return _remedy(self, fault)


def _remedy(form: NoiseForm, fault: Fault) -> str | None:
    choose = "or remove that table, and calibra chooses the noise model"
    if fault == "correlation" and form.correlation != "ar1-plus-white":
        richer = "ar1-plus-white" if form.correlation else "ar1"
        return f'If the noise drifts, set correlation = "{richer}" under [likelihood], {choose}.'
    if fault == "spread" and form.noise != "combined" and form.scale == "linear":
        return (
            f'If the noise grows with the level, set noise = "combined" or scale = "log" under [likelihood], {choose}.'
        )
    if fault == "spread" and not form.estimates_power:
        return (
            f'If the noise changes with the level, set scale = "box-cox" without a power under [likelihood], {choose}.'
        )
    return None


def _levels_only(form: NoiseForm) -> NoiseForm:
    """The nearest form without a shape. Its y is the same."""
    changes: dict[str, object] = {"correlation": None}
    if form.noise == "combined":
        changes["noise"] = "constant"
    if form.estimates_power:
        changes |= {"scale": "linear", "shift": 0.0}
    if form.tails == "estimated":
        changes["dof"] = _USUAL_DOF
    return form.model_copy(update=changes)


def _bound(form: NoiseForm, observations: Observations) -> Loss:
    if form.noise != "constant" or form.estimates_power:
        key, because = (
            ("scale", "the scale is estimated") if form.estimates_power else ("noise", f"noise is {form.noise}")
        )
        remedy = f"Remove the sd column, or the likelihood's key {key}."
        refuse_first(observations, ~np.isnan(observations.sd), f"with an sd, but {because}. {remedy}")
    plain = ScatterLoss(_levels_only(form), observations)
    loss = SumOfParts(plain, _parts(form, plain)) if form.has_shape else plain
    check_priors(loss.nuisance, form.priors)
    return loss


def _parts(form: NoiseForm, plain: ScatterLoss) -> list[Part]:
    """One for each output that can show the noise's shape, and one for all the others."""
    seen, outputs = plain.observations, plain.by_output
    uncorrelated, parts, others = form.model_copy(update={"correlation": None}), [], []
    for output, count in zip(outputs.labels, outputs.sum(plain.exact.astype(float)), strict=True):
        part = Part.of(plain.form, seen, [output]) if count >= _FEWEST_FOR_SHAPE else None
        own = form if part and part.loss.series else uncorrelated
        if part and own.has_shape:
            parts.append(part.under(own))
        else:
            others.append(output)
    if form.correlation and not any(part.loss.form.correlation for part in parts):
        raise InputError(
            f"likelihood.correlation: {seen.source} has no series in time with {_FEWEST_FOR_SHAPE} values or more. "
            "Add a time column, or remove this key."
        )
    if not parts:
        raise InputError(
            f"likelihood: no output of {seen.source} has the {_FEWEST_FOR_SHAPE} values that it takes to estimate the "
            "shape of its noise. Choose plain noise, or a log scale."
        )
    return [*parts, Part.of(plain.form, seen, others)] if others else parts
