#!/bin/bash
# With the environment active and STUDY_STORAGE set to a PostgreSQL URL:
#   sbatch --array=1-8 --gpus=1 deploy/study.sbatch --config study.toml
#SBATCH --job-name=sgd-study
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60
set -u
: "${STUDY_STORAGE:?set it to the PostgreSQL URL that all the jobs share}"

python -m study.launch "$@" &
launch=$!

# On SIGTERM the launch checkpoints its trials and hands them back.
stop() {
  kill -TERM "$launch"
  wait "$launch"
}
# After pre-emption Slurm requeues the job itself; at the time limit it has to be asked.
trap 'stop; exit' TERM
# One task of an array has the whole array's SLURM_JOB_ID.
this=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
trap 'stop || scontrol requeue "${this:-$SLURM_JOB_ID}"; exit' USR1
wait "$launch"
