#!/usr/bin/env bash
# One run on two nodes of four GPUs:  sbatch train.sbatch --config=sphere64 --workdir=... ...
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
set -euo pipefail
: "${MARN_CACHE:?set it to a folder that all nodes share}"
srun marn run --distributed "$@"
