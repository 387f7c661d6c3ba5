#!/bin/bash
# Eight shards, each on one GPU. Submit it from the folder of job.toml, with gpuforest on the PATH.
#SBATCH --job-name=gpuforest-train
#SBATCH --array=0-7
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# SIGTERM two minutes before the time limit, so that the task saves its trees and is queued again.
#SBATCH --signal=TERM@120

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" gpuforest train --config job.toml --shard SLURM_ARRAY_TASK_ID/8
status=$?

# 2 is bad input, which would fail again.
if ((status != 0 && status != 2 && ${SLURM_RESTART_COUNT:-0} < 5)); then
  scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
fi
exit "$status"
