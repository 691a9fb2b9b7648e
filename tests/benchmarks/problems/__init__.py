"""Calibration problems of 2 to 20 parameters. Defaults are tuned on one half only, and judged on the other."""

from functools import cache

from problems import biology, hard, regression

TUNING = ("Misra1a", "Rat43", "Lanczos3", "Gauss1", "epidemic", "predation", "tumour", "cascade", "genes")
HELD_OUT = ("Chwirut2", "Eckerle4", "Thurber", "ENSO", "neuron", "drug", "virus", "pathway", "network")
SEARCH_TRIED = ("Eckerle4", "ENSO")
"""The search was developed on these too, so for it two others stand in their place."""
SEARCH_HELD_OUT = (*(name for name in HELD_OUT if name not in SEARCH_TRIED), "clock", "culture")
NIST = tuple(regression.MODELS)


@cache
def case(name, seed):
    if name in hard.MODELS:
        return hard.hard(name, seed)
    return regression.regression(name) if name in NIST else biology.synthetic(name, seed)
