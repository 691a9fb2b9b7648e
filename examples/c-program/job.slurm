#!/bin/bash
#SBATCH --job-name=calibra
#SBATCH --ntasks=5
#SBATCH --time=04:00:00
#SBATCH --output=calibra-%j.log

# Submit this from the study's folder, with: sbatch job.slurm
# Load your site's MPI module here, and activate the environment that holds calibra.

# One task is the master, and each of the others a worker. The limit leaves time to close the store and resubmit.
mpiexec -n "$SLURM_NTASKS" calibra run study.toml --time-limit 3h55m
status=$?

# 75 means "stopped early, run again to go on". A signal gives it too, and a cancelled job should stay cancelled.
if [ "$status" -eq 75 ] && [ "$(squeue --noheader --jobs "$SLURM_JOB_ID" --format %T)" = RUNNING ]; then
    exec sbatch job.slurm
fi
exit "$status"
