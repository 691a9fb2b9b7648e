"""Run calibra beside its peers, and print a table of ratios.

Each `bench_AREA.py` here has a generator `measure(quick)` of rows, and may print details of its own.
"""

import argparse
import importlib
import os
from pathlib import Path

HEADER = "| measure | calibra | peer | peer's | ratio | target | |\n|---|---|---|---|---|---|---|"


def main():
    areas = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"any of {', '.join(areas)}; default: all")
    parser.add_argument("--quick", action="store_true", help="fewer seeds and smaller sizes")
    arguments = parser.parse_args()
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    for area in arguments.areas or areas:
        rows = list(importlib.import_module(f"bench_{area}").measure(arguments.quick))
        print(f"\n## {area}\n\n{HEADER}", *(row.markdown() for row in rows), sep="\n", flush=True)


if __name__ == "__main__":
    main()
