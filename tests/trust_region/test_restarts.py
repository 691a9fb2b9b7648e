"""The global search: how long it goes on, what it starts from, and what it reports. All data are synthetic."""

import numpy as np
import pytest
from trust_region.driving import TIMES, Fit, decay, measured, space_of

import calibra
from calibra.testing import check_optimizer
from calibra_gp import StudentT
from calibra_likelihoods import Gaussian
from calibra_search import Restarts, TrustRegion
from calibra_search.restarts.basins import RestartCounts
from calibra_search.restarts.doubt import Doubt
from calibra_search.restarts.hops import Hops
from calibra_search.restarts.misfits import EasierLoss
from calibra_search.trust_region.runs import RunHistory
from calibra_search.trust_region.surrogate import SearchData

LONG = np.linspace(0, 30, 100)


def tone(b):
    return b[0] * np.sin(b[1] * LONG)


def tone_fit(seed, **settings):
    space = space_of((0.2, 5), {"bounds": (0.3, 8), "scale": "log"})
    return Fit(space, tone, measured(tone([1, 4.3]), 0.2, seed), Gaussian(), budget=500, seed=seed, **settings)


def test_plain_residuals_mostly_end_the_search_after_one_descent():
    data = [measured(decay([3, 0.4]), 0.05, seed) for seed in range(10)]
    fits = [Fit(space_of((0.1, 10), (0.01, 2)), decay, each, Gaussian()).run() for each in data]
    assert sum(len(fit.search.conclude().ends) == 1 and len(fit.runs) < 20 for fit in fits) >= 8


def test_smooth_residuals_call_for_descents_that_agree():
    fit = Fit(space_of((0.1, 10), (0.01, 2)), decay, 3 / (1 + TIMES), Gaussian()).run()
    found = fit.search.conclude()
    assert found.stopped == "converged" and (found.basins == 0).sum() >= 4
    assert found.ends[0] == pytest.approx(fit.least) and (np.diff(found.ends) >= 0).all()


def test_a_rate_that_has_dropped_out_of_a_wide_range_calls_for_many_descents():
    def delayed(b):
        return b[0] * np.exp(-b[1] * TIMES) * -np.expm1(-b[2] * (TIMES + 1))

    def descents(least_rate):
        space = space_of((0.1, 10), (0.01, 2), {"bounds": (least_rate, 1e5), "scale": "log"})
        fit = Fit(space, delayed, measured(decay([3, 0.4]), 0.05) + 0.2 * (TIMES == 0), Gaussian(), budget=750).run()
        assert fit.stopped == "converged" and fit.optima[0][2] > 5
        return len(fit.search.conclude().ends)

    assert descents(least_rate=1e2) < 10 < descents(least_rate=1e-1)


@pytest.mark.parametrize("seed", range(3))
def test_a_frequency_is_found_among_dozens_of_basins(seed):
    fit = tone_fit(seed).run()
    assert fit.stopped == "converged" and fit.optima[0] == pytest.approx([1, 4.3], abs=0.15)


def test_a_search_under_an_easier_misfit_resumes_exactly():
    def resume(fit):
        fit.start(fit.search.state(), fit.runs)

    assert np.array_equal(tone_fit(0, batch=3).run(resume).runs.x, tone_fit(0, batch=3).run().runs.x)


def test_a_wide_plateau_under_a_missed_peak_is_never_called_converged():
    def peak(b):
        return b[0] * np.exp(-2 * (TIMES - b[1]) ** 2)

    fit = Fit(space_of((0.2, 3), (-60, -20)), peak, measured(peak([1, 4.2]), 0.02), Gaussian(), budget=500).run()
    assert fit.stopped == "plateau"


def test_swapped_rates_that_only_scale_the_outputs_lead_to_the_second_optimum():
    def absorbed(b):
        return b[0] / (b[2] * (b[0] - b[1])) * (np.exp(-b[1] * TIMES) - np.exp(-b[0] * TIMES))

    rate = {"bounds": (0.05, 5), "scale": "log"}
    space = space_of(rate | {"default": 1}, rate, {"bounds": (0.1, 10), "scale": "log"})
    fit = Fit(space, absorbed, measured(absorbed([1.5, 0.3, 2]), 0.001), Gaussian(), budget=400).run()
    assert np.array(sorted(fit.optima.tolist())) == pytest.approx(np.array([[0.3, 1.5, 0.4], [1.5, 0.3, 2]]), rel=0.03)


def test_hops_keep_to_the_frequencies_and_exchange_them():
    def chord(b):
        return tone(b[:2]) + tone(b[2:])

    fit = Fit(space_of((0.2, 5), (0.5, 4), (0.2, 5), (1, 6)), chord, chord([1, 3, 2, 2]), Gaussian(sd=0.1))
    best = fit.space.encode(np.array([1.0, 2, 2, 3]))
    fit.know(best + np.vstack([np.zeros(4), 1e-3 * np.eye(4), 0.3 * np.eye(4)[:3]]))

    def hops():
        return Hops(SearchData(fit.problem, StudentT(), RunHistory(fit.runs), calibra.FitContext(quick=True)), best)

    assert hops().axes(range(3)) == [3, 1, 1]
    fit.know(best + 0.3 * np.eye(4)[3:])
    assert hops().axes(range(4)) == [1, 3, 1, 3]
    assert fit.space.decode(hops().swaps()) == pytest.approx(np.array([[1, 3, 2, 2]]))


@pytest.mark.parametrize("misfit", ["quarter", "sums", "logs"])
def test_an_easier_misfit_has_the_slope_of_its_value(misfit):
    loss = tone_fit(0).objective.loss
    easier, y, none = EasierLoss(loss, misfit, loss.centre), tone([2, 1]), np.empty(0)
    steps = 1e-7 * np.eye(len(y))
    expected = (easier.value(y + steps, none) - easier.value(y - steps, none)) / 2e-7
    gradient, weights = easier.slope(y, none)
    assert gradient == pytest.approx(expected, rel=1e-3, abs=1e-4)
    assert weights == pytest.approx(np.diag(easier.curvature(y, none, np.eye(len(y)))))


def test_it_goes_around_another_local_optimizer(tmp_path):
    study = calibra.Study(
        simulator=lambda p: {"time": LONG, "y": tone([p["size"], p["rate"]])},
        parameters={"size": {"bounds": [0.2, 5]}, "rate": {"bounds": [0.3, 8]}},
        data={"table": {"time": LONG, "y": measured(tone([1, 1.7]), 0.2)}},
        fit={"optimizer": "restarts", "max_runs": 3000},
    )
    fit = calibra.run(study, store=tmp_path / "tone.zarr", workers=1).summary()["fit"]
    assert fit["stopped"] == "converged" and fit["parameters"] == pytest.approx({"size": 1, "rate": 1.7}, abs=0.15)


@pytest.mark.parametrize("local", [Restarts().local, TrustRegion(restarts=0)], ids=["multistart", "trust-region"])
def test_it_keeps_the_contract_of_an_optimizer(local):
    check_optimizer(Restarts(local=local))


def test_a_search_that_keeps_finding_new_basins_is_not_done():
    assert RestartCounts(fruitless=8, strayed=3).are_fruitless(Doubt.SOME, 0)
    assert not RestartCounts(fruitless=8, strayed=12).are_fruitless(Doubt.SOME, 0)
    given_up = RestartCounts(fruitless=40, strayed=44)
    assert given_up.are_fruitless(Doubt.SOME, 0) and given_up.are_unsettled
    assert not RestartCounts(fruitless=8, strayed=3).are_unsettled
