"""pyPESTO's multistart on one PEtab problem: `python pypesto_fit.py YAML FOLDER SEED GOAL SECONDS`.

It has the usual settings: AMICI's forward sensitivities, Fides on their Fisher matrix, and uniform starts at which the
value and the gradient are finite. The first call compiles the model into the folder. Each leaves `SEED.json` there:
the CPU seconds, start-up included, at each new best value, until one reaches the goal or the seconds are up.
"""

import json
import logging
import os
import sys
from pathlib import Path


class FinishedError(BaseException):
    """Ends the search from inside its objective. pyPESTO would catch an `Exception`."""


def cpu_seconds():
    return sum(os.times()[:4])


def load(yaml, folder):
    """The problem, and the CPU seconds that compiling its model took just now."""
    import petab.v1
    import pypesto.petab

    tables = petab.v1.Problem.from_yaml(yaml)
    if petab.v1.measurement_table_has_timepoint_specific_mappings(
        tables.measurement_df, allow_scalar_numeric_noise_parameters=True
    ):
        petab.v1.flatten_timepoint_specific_output_overrides(tables)  # AMICI asks for this.
    importer = pypesto.petab.PetabImporter(tables, output_folder=str(folder / "model"))
    record, compiling = folder / "compilation.json", 0.0
    if not record.exists():
        started = cpu_seconds()
        importer.create_objective_creator().create_model(verbose=False)
        record.write_text(json.dumps(compiling := cpu_seconds() - started))
    return importer.create_problem(), compiling


def main(yaml, folder, seed, goal, seconds):
    import numpy as np
    import pypesto.optimize
    from pypesto.startpoint import UniformStartpoints

    logging.disable(logging.CRITICAL)
    problem, compiling = load(yaml, folder)
    problem.startpoint_method = UniformStartpoints(check_fval=True, check_grad=True)
    np.random.seed(seed)  # noqa: NPY002 - pyPESTO draws from the global generator.
    trace, evaluate = [(cpu_seconds() - compiling, np.inf)], type(problem.objective).call_unprocessed

    def watched(*arguments, **keywords):
        result = evaluate(*arguments, **keywords)
        now, value = cpu_seconds() - compiling, result.get("fval", np.inf)
        if value < trace[-1][1]:
            trace.append((now, float(value)))
        if value <= goal or now > seconds:
            raise FinishedError
        return result

    type(problem.objective).call_unprocessed = watched  # On the class, since pyPESTO copies its objective.
    optimizer = pypesto.optimize.FidesOptimizer(verbose=logging.CRITICAL)
    try:
        while True:
            pypesto.optimize.minimize(problem, optimizer, n_starts=1, progress_bar=False)
    except FinishedError:
        (folder / f"{seed}.json").write_text(json.dumps(trace))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]), float(sys.argv[5]))
