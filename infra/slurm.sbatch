#!/usr/bin/env bash
# Trains on one node, and goes on as the same run after a time limit or pre-emption.
#   sbatch [SLURM'S OPTIONS] infra/slurm.sbatch CONFIG [ARGUMENTS OF pdeloom train]
#SBATCH --job-name=pdeloom
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
set -u

# Ray would count all the node's cores, and not the job's.
export RAY_OVERRIDE_RESOURCES="{\"CPU\": $SLURM_CPUS_ON_NODE}"
# A GPU that was allocated and does not work must stop the job.
pdeloom train "$@" ${SLURM_GPUS_ON_NODE:+device=cuda} --resume auto &
training=$!

# The time limit is near. SIGTERM makes the run save and stop, unless it has just finished.
requeue() {
    kill -TERM "$training"
    wait "$training" && exit 0
    scontrol requeue "$SLURM_JOB_ID"
}
trap requeue USR1
# Slurm ends the job when this script ends, so after a SIGTERM it waits for the checkpoint.
trap 'wait "$training"' TERM
wait "$training"
