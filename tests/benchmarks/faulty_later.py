"""More synthetic studies with a fault, written after the checks: mistakes of data handling and of modelling."""

import numpy as np
from faulty import DECAY, decay, decaying, faulty, series

import calibra

HILL = {"top": {"bounds": [10, 300]}, "half": {"bounds": [0.1, 50], "scale": "log"}}


@faulty
def slipped_decimal_point(rng, folder):
    time, y = decaying(rng, 18)
    y[rng.integers(3, 12)] *= 10
    return series(decay, DECAY, time, {"y": y})


@faulty
def bounds_leave_out_the_truth(rng, folder):
    time, y = decaying(rng, 20)
    return series(decay, DECAY | {"k": {"bounds": [0.32, 3]}}, time, {"y": y})


@faulty
def detection_limit_entered_as_a_value(rng, folder):
    time, y = decaying(rng, 40)
    return series(decay, DECAY, time, {"y": np.maximum(y, 3.5)})


@faulty
def saturated_sensor(rng, folder):
    time, y = decaying(rng, 40)
    return series(decay, DECAY, time, {"y": np.minimum(y, 14)})


@faulty
def table_pasted_four_times(rng, folder):
    time, y = decaying(rng, 15)
    table = {"time": np.tile(time, 4).tolist(), "y": np.tile(y, 4).tolist()}
    return calibra.Study(
        simulator=lambda p: {"time": time, "y": decay(p, time)}, parameters=DECAY, data={"table": table}, fit={}
    )


@faulty
def sensor_replaced_midway(rng, folder):
    time, y = decaying(rng, 80)
    return series(decay, DECAY, time, {"y": y + 2.0 * (time > 4)})


@faulty
def running_total_named_poisson(rng, folder):
    time = np.arange(1.0, 41)
    total = np.cumsum(rng.poisson(60 * np.exp(-0.08 * (time - 0.5))))
    parameters = {"a": {"bounds": [100, 3000]}, "k": DECAY["k"]}
    return series(lambda p, t: p["a"] - decay(p, t), parameters, time, {"y": total}, likelihood={"plugin": "poisson"})


@faulty
def smoothed_data_named_independent(rng, folder):
    time, y = decaying(rng, 100, sd=0)
    smoothed = np.convolve(rng.normal(size=106), np.ones(7) / 7, "valid")
    return series(decay, DECAY, time, {"y": y + smoothed}, likelihood={"plugin": "gaussian"})


@faulty
def logarithms_taken_for_values(rng, folder):
    time = np.linspace(0, 10, 30)
    return series(decay, DECAY, time, {"y": np.log(80) - 0.4 * time + 0.05 * rng.normal(size=30)})


@faulty
def doses_mislabelled(rng, folder):
    time, doses = np.linspace(0, 10, 8), {"low": 1.0, "middle": 2.0, "high": 3.0}
    given = np.repeat([1.0, 3.0, 2.0], 8) * 20 * np.exp(-0.3 * np.tile(time, 3)) + rng.normal(size=24)
    table = {"condition": np.repeat(list(doses), 8).tolist(), "time": np.tile(time, 3).tolist(), "y": given.tolist()}
    return calibra.Study(
        simulator=lambda p: {"time": time, "y": p["dose"] * decay(p, time)},
        parameters=DECAY,
        conditions={name: {"dose": dose} for name, dose in doses.items()},
        data={"table": table},
        fit={},
    )


@faulty
def cooperativity_left_out(rng, folder):
    dose = np.geomspace(0.3, 30, 24)
    y = 100 * dose**2 / (9 + dose**2) + 3 * rng.normal(size=24)
    return series(lambda p, t: p["top"] * t / (p["half"] + t), HILL, dose, {"y": y})


@faulty
def parameter_truncated_in_the_input_file(rng, folder):
    time, y = decaying(rng, 30, sd=0.05)
    return series(lambda p, t: int(p["a"]) * np.exp(-p["k"] * t), DECAY, time, {"y": 1.025 * y})


@faulty
def absorption_and_elimination_can_swap(rng, folder):
    def model(p, t):
        return p["a"] * p["ka"] * (np.exp(-p["ke"] * t) - np.exp(-p["ka"] * t)) / (p["ka"] - p["ke"] + 1e-12)

    time, rate = np.linspace(0.25, 16, 20), {"bounds": [0.02, 5], "scale": "log"}
    y = model({"a": 20, "ka": 1.1, "ke": 0.25}, time) + 0.3 * rng.normal(size=20)
    return series(model, {"a": {"bounds": [1, 200]}, "ka": rate, "ke": rate}, time, {"y": y})


@faulty
def prior_in_other_units(rng, folder):
    time, y = decaying(rng, 25, sd=1.0)
    rate = {"bounds": [0.01, 3], "prior": {"kind": "normal", "mean": 0.2, "sd": 0.01}}
    return series(decay, DECAY | {"k": rate}, time, {"y": y})


@faulty
def too_few_runs(rng, folder):
    time, y = decaying(rng, 30)
    return series(decay, DECAY, time, {"y": y}, fit={"max_runs": 4})


@faulty
def daily_cycle_left_out_of_a_posterior(rng, folder):
    time, y = decaying(rng, 120)
    cycle = 0.15 * y * np.sin(2 * np.pi * time / 4)
    return series(decay, DECAY, time, {"y": y + cycle}, posterior={}, likelihood={"plugin": "gaussian"})


@faulty
def plateau_never_reached(rng, folder):
    dose = np.linspace(0.05, 0.5, 12)
    y = 100 * dose / (20 + dose) + 0.05 * rng.normal(size=12)
    return series(lambda p, t: p["top"] * t / (p["half"] + t), HILL, dose, {"y": y})


@faulty
def two_batches_with_stated_sds(rng, folder):
    time, y = decaying(rng, 36, sd=0.2)
    return series(decay, DECAY, time, {"y": y * np.where(np.arange(36) % 3, 1, 1.2), "sd": 0.2})
