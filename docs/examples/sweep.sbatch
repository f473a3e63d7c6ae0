#!/usr/bin/env bash
# A sweep over a job array:  sbatch sweep.sbatch --config=ablate_modes --workdir=... ...
#SBATCH --array=0-7
#SBATCH --gres=gpu:1
#SBATCH --time=4:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
set -euo pipefail
srun marn sweep --shard="$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" "$@"
