import math
import sys
from pathlib import Path

a, k = map(float, sys.argv[1:3])
lines = ["LAMMPS (2 Aug 2023)", "units lj", "thermo 100"]
for steps in (range(0, 401, 100), range(400, 801, 100)):
    lines += ["run 400", "Per MPI rank memory allocation (min/avg/max) = 3.1 | 3.1 | 3.1 Mbytes"]
    lines.append("   Step          Temp          Press     ")
    lines += [f"{step:10d}   {1.1:<14.8g} {a * math.exp(-k * step / 100):<14.8g}" for step in steps]
    lines += ["Loop time of 0.41 on 1 procs for 400 steps with 500 atoms", ""]
Path("log.lammps").write_text("\n".join([*lines, "Total wall time: 0:00:01", ""]))
