"""The emulator `bayesian-ridge`: a scikit-learn regressor on polynomials of the parameters."""

import math

import numpy as np
from pydantic import PositiveInt

import calibra
from calibra import Array


class BayesianRidge(calibra.Emulator):
    """Bayesian ridge regression on polynomials, for smooth outputs of a few parameters."""

    degree: PositiveInt = 4
    """The highest degree. It is lowered until there are more runs than terms."""

    def fit(self, x: Array, y: Array, context: calibra.FitContext) -> calibra.FittedEmulator:
        return Regressions(self, x, y, context)


class Regressions(calibra.FittedEmulator):
    """One regressor for each output."""

    def __init__(self, emulator: BayesianRidge, x: Array, y: Array, context: calibra.FitContext) -> None:
        # Every calibra command imports every plugin, so slow imports wait until they are needed.
        from sklearn import linear_model, preprocessing

        super().__init__(emulator, x, y, context)
        runs, parameters = x.shape
        degree = max((k for k in range(emulator.degree, 0, -1) if math.comb(parameters + k, k) < runs), default=1)
        self._inputs, self._outputs = preprocessing.StandardScaler().fit(x), preprocessing.StandardScaler().fit(y)
        self._polynomials = preprocessing.PolynomialFeatures(degree, include_bias=False).fit(x)
        terms = self._terms(x)
        self._regressors = [linear_model.BayesianRidge().fit(terms, each) for each in self._outputs.transform(y).T]

    def _terms(self, x: Array) -> Array:
        return self._polynomials.transform(self._inputs.transform(x))

    def predict(self, x: Array) -> calibra.Prediction:
        terms = self._terms(x)
        mean, sd = np.stack([each.predict(terms, return_std=True) for each in self._regressors], axis=-1)
        # scikit-learn's sd is that of a new run. calibra asks for that of the mean, without the noise.
        noise = np.array([1 / each.alpha_ for each in self._regressors])
        sd = np.sqrt(np.maximum(sd**2 - noise, 0))
        return calibra.Prediction(self._outputs.inverse_transform(mean), sd * np.sqrt(self._outputs.var_))


@calibra.hook
def calibra_plugins() -> dict[str, type[calibra.Plugin]]:
    return {"bayesian-ridge": BayesianRidge}
