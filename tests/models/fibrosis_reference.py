"""What the renal fibrosis model, and its example study, should give."""

from calibra_fibrosis.model import RATES

SIDES = (0.3, 0.4, 0.7)
B = {"lambda_ET": 2.3759, "lambda_PM": 0.00127}
C_VALUES = (0.5, 1.5e-2, 3.6e-5, 5.25e-4, 1.5e-5, 5.25e-3, 1.5e-3, 9e-3, 1.75, 1.575e-2, 0.03, 0.15)
C = dict(zip(RATES, C_VALUES, strict=True))
# From a separate implementation, extrapolated from 80 and 160 equal cells: uMCP1, uTGFb and mean_ECM by group.
POINTS = [
    ({}, [(7.2329, 0.43272, 1.2766e-4), (8.2469, 0.51976, 1.2926e-4), (11.7209, 0.85784, 1.3369e-4)]),
    (B, [(1.9933, 0.24894, 1.1720e-4), (2.8456, 0.35565, 1.2279e-4), (5.8267, 0.72288, 1.3196e-4)]),
    (C, [(16.6778, 0.38335, 1.9780e-4), (18.1271, 0.50496, 2.0537e-4), (23.8891, 1.06164, 2.3292e-4)]),
]

CONSTANT = 176.9152
"""The negative log-likelihood of the synthetic patients less the paper's F: 42 ln 2π, plus the sum of their logs."""

# Of ln uMCP1, by Gauss quadrature. Every other parameter's is below 0.0001.
TOTAL_INDICES = {
    "lambda_PM": {"low": 0.983, "intermediate": 0.971, "high": 0.887},
    "lambda_ET": {"low": 0.028, "intermediate": 0.043, "high": 0.134},
}


def worst_index_error(rows):
    return max(
        abs(row["total"] - TOTAL_INDICES.get(row["parameter"], {}).get(row["condition"], 0))
        for row in rows
        if row["output"] == "uMCP1"
    )
