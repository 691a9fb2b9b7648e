import math

import numpy as np
import pytest

from calibra import rounded


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (59000.113441, 0.00033, "59000.11344 ± 0.00033"),
        (1288.14, 466.5, "1290 ± 470"),
        (1.0, 0.0996, "1.00 ± 0.10"),
        (-0.0001, 0.3, "0.00 ± 0.30"),
        (6.02214e23, 3.1e20, "6.0221e+23 ± 3.1e+20"),
        (1.23456e-9, 2e-12, "1.2346e-09 ± 2.0e-12"),
        (2.718281828, math.nan, "2.71828 ± n/a"),
        (2.718281828, 0.0, "2.71828 ± 0"),
    ],
)
def test_a_figure_ends_at_the_second_digit_of_its_error(value, error, expected):
    assert f"{rounded(value, error)} ± {rounded(error, error)}" == expected


def test_rounding_never_costs_more_than_a_twentieth_of_the_error():
    rng = np.random.default_rng(0)
    for value, share in zip(
        rng.normal(size=500) * 10 ** rng.uniform(-30, 30, 500), 10 ** rng.uniform(-12, 3, 500), strict=True
    ):
        error = abs(value) * share
        assert abs(float(rounded(value, error)) - value) <= 0.051 * error
