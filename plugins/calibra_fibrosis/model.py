"""The equations: a reconstruction after Hao, Rovin and Friedman (2014). Units are cm, days and g/cm³.

| field | | field | |
|---|---|---|---|
| E | tubular epithelial cells | Q | MMP |
| M | macrophages | R | TIMP |
| P | MCP-1 | f | fibroblasts |
| T | TGF-β | m | myofibroblasts |
| G | PDGF | rho | extracellular matrix |

Each field u follows du/dt = DIFFUSION Δu - DECAY u + its reaction, and M also climbs the gradient of P.
"""

from typing import Any

import numpy as np

from calibra import Array

FIELDS = ("E", "M", "P", "T", "G", "Q", "R", "f", "m", "rho")
DIFFUSION = np.array([0, 8.64e-7, 0.1728, 0.0432, 0.0864, 0.0432, 0.0432, 1.47e-6, 1.47e-5, 0])
DECAY = np.array([0.0165, 0.015, 1.73, 333, 3.84, 4.32, 21.6, 0.0166, 0.0166, 0.37])
CHEMOTAXIS = 10.0
TREATMENT_DAY, LAST_DAY = 100.0, 200.0

RATES = {
    "lambda_ET": 2.0,
    "lambda_TM": 3e-2,
    "lambda_GM": 2.4e-5,
    "lambda_QM": 3e-4,
    "lambda_QrM": 6e-5,
    "lambda_PM": 3e-3,
    "lambda_rho_f": 3e-3,
    "lambda_rho_m": 6e-3,
    "lambda_rho_T": 1.0,
    "lambda_fE": 1.05e-2,
    "lambda_mfT": 0.12,
    "lambda_mfG": 0.12,
}
"""The tunable rates, with the defaults of Karagiannis, Hao and Lin (2021)."""

_HEALTHY_E, _HEALTHY_F, _FULL_RHO, _BLOOD_M = 0.8, 4.75e-3, 1e-3, 5e-5
_HALF_P, _HALF_T, _HALF_G, _HALF_E = 5e-9, 1e-10, 1.5e-8, 0.1
_RECRUITMENT, _UPTAKE = 2.5e-3, 2.08e-4
_P_FROM_LESION, _T_FROM_LESION = 4.5e-8, 1e-6
_Q_BINDING, _R_BINDING, _DIGESTION = 4.98e8, 1.04e9, 2.59e7
_DECAY_E, _DECAY_F = float(DECAY[0]), float(DECAY[7])


def healthy(lambda_rho_f: float) -> Array:
    """(10,) the steady state of tissue without a lesion."""
    deposit = lambda_rho_f * _HEALTHY_F
    return np.array([_HEALTHY_E, 0, 0, 0, 0, 0, 0, _HEALTHY_F, 0, deposit / (DECAY[9] + deposit / _FULL_RHO)])


def reactions(u: Any, lesion: Any, rates: tuple[float, ...]) -> Any:
    """The ten reactions, of whole fields or of one cell's numbers.

    `rates` follows RATES, and then gives what treatment leaves of the secretion of T, G and P.
    """
    E, M, P, T, G, Q, R, f, m, rho = u
    ET, TM, GM, QM, QrM, PM, rho_f, rho_m, rho_T, fE, mfT, mfG, left_T, left_G, left_P = rates
    P, T, G = np.maximum(P, 0.0), np.maximum(T, 0.0), np.maximum(G, 0.0)
    h_P, h_T = P / (_HALF_P + P), T / (_HALF_T + T)
    injured, binding = lesion * E, Q * R
    conversion = (mfT * h_T + mfG * G / (_HALF_G + G)) * f
    return (
        _DECAY_E * _HEALTHY_E - _DECAY_E * ET * h_T * E,
        _RECRUITMENT * h_P * (_BLOOD_M - M),
        left_P * _P_FROM_LESION * injured + (left_P * PM - _UPTAKE * h_P) * M,
        left_T * _T_FROM_LESION * injured + left_T * TM * M,
        left_G * GM * M,
        QM * M - _Q_BINDING * binding,
        QrM * M - _R_BINDING * binding,
        _DECAY_F * _HEALTHY_F + fE * h_T * E / (_HALF_E + E) * f - conversion,
        conversion,
        rho_f / _FULL_RHO * f * np.maximum(_FULL_RHO - rho, 0.0)
        + (rho_m + rho_m * rho_T * h_T) * m
        - _DIGESTION * Q * rho,
    )
