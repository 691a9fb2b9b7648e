"""Draw 1,000 solutions with the settings of study.toml, and picture them in lorenz63.png."""

import tomllib
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from model import slope

from calibra_probode import Solver

here = Path(__file__).parent
study = tomllib.loads((here / "study.toml").read_text())
settings = study["simulator"]
solver = Solver(**{name: value for name, value in settings.items() if name in Solver.model_fields})
times = np.linspace(*settings["span"], settings["grid_points"])
initial = list(settings["states"].values())
draws = solver.solve(slope, initial, times, parameters=study["parameters"], draws=1000, seed=study["seed"]).draws

moments = [7, 9.7, 11.2, 20]
figure, axes = plt.subplot_mosaic([["paths"] * 4, moments], figsize=(11, 6), layout="constrained")
figure.suptitle("Lorenz63: chaos amplifies the solver's own noise (1,000 draws)")
axes["paths"].plot(times, draws[:, :, 0].T, color="C0", linewidth=0.4, alpha=0.03)
axes["paths"].set(xlabel="time", ylabel="x", xlim=settings["span"])
for moment in moments:
    x, _, z = draws[:, np.abs(times - moment).argmin()].T
    axes["paths"].axvline(moment, color="C3", linewidth=0.8)
    axes[moment].plot(draws[:5, :, 0].T, draws[:5, :, 2].T, color="0.85", linewidth=0.4)
    axes[moment].plot(x, z, ".", color="C3", markersize=2)
    axes[moment].set(title=f"time {moment}", xlabel="x", ylabel="z" if moment == moments[0] else None)
figure.savefig(here / "lorenz63.png", dpi=110)
print(f"Wrote {here / 'lorenz63.png'}")
