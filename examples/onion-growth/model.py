"""The Richards growth curve."""

import numpy as np


def simulate(parameters):
    time = np.arange(1.0, 16.0)
    remaining = np.exp(parameters["onset"] - parameters["rate"] * time)
    return {"time": time, "weight": parameters["final_weight"] / (1 + remaining) ** (1 / parameters["shape"])}
