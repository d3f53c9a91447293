#!/bin/bash
#SBATCH --job-name=paribench
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=2
#
# Runs a shard in each Slurm task, then merges them into RUN/merged. RUN must be on a shared file system.
# Usage: sbatch deploy/paribench.sbatch RUN --backend NAME=URL --task TASK [FLAGS...]
set -u
run=$1
shift

srun paribench run "$@" --shard auto --out "$run"
# Shards with failed requests are still merged, and the merge's exit code says so.
paribench merge "$run" --out "$run/merged"
