"""How often the checks cry wolf, and how often they miss one. All studies are synthetic."""

import tempfile
from collections import Counter
from pathlib import Path

import cloudpickle
import faulty
import faulty_later
from rows import Row
from sound import NOISES, sound_failures

cloudpickle.register_pickle_by_value(faulty)
cloudpickle.register_pickle_by_value(faulty_later)

FIRST_SEED = 10
"""The checks were tuned on lower ones."""
STUDIES = {20: 200, 500: 40, 50_000: 4}
"""For each kind of noise."""


def measure(quick):
    for count, studies in STUDIES.items():
        studies, failed = max(studies // 10, 1) if quick else studies, 0
        for noise in NOISES:
            found = list(sound_failures(count, noise, studies, FIRST_SEED))
            failed += sum(map(bool, found))
            names = dict(Counter(name for each in found for name in each))
            print(f"{count:,} values, {noise}: {sum(map(bool, found))} of {studies} fail", names or "", flush=True)
        share = 100 * failed / (studies * len(NOISES))
        yield Row(
            f"% of sound studies of {count:,} values that fail a residual check", share, target="5", met=share <= 5
        )

    seeds, passed = range(FIRST_SEED, FIRST_SEED + (1 if quick else 3)), 0
    for name in faulty.FAULTY:
        for seed in seeds:
            with tempfile.TemporaryDirectory() as folder:
                found = faulty.failed_checks(name, seed, Path(folder))
            passed += not found
            print(f"{name}, seed {seed}: {', '.join(found) or 'PASSES'}", flush=True)
    count = len(faulty.FAULTY) * len(seeds)
    yield Row(f"faulty studies among {count} that pass every check", passed, target="0", met=not passed)
