"""How well the data determine each parameter, to first order about the best fit.

| symbol | shape | meaning |
|---|---|---|
| H | (d, d) | the fitted loss's Gauss-Newton matrix, its nuisance parameters profiled |
| P | (d, d) | the priors' curvature |
| M | (d, d) | the covariance of the loss's gradient, which is H if the noise is as the loss has it |

The covariance is (H + P)⁻¹ (M + P) (H + P)⁻¹. All are in the unit cube of the study's d parameters, held or not.
"""
