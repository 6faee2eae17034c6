#!/bin/bash
# The least that a Slurm job of your own needs, to save before its time limit and on preemption, and
# to requeue itself until the run has ended. Copy it, or use it as it is:
#
#   sbatch --nodes=2 --ntasks=8 --time=4:00:00 slurm-job.sh ./train --epochs 10
#
#SBATCH --requeue
#SBATCH --open-mode=append

# By itself, srun uses only the first part of a heterogeneous job.
parts=()
if ((SLURM_HET_SIZE > 1)); then parts=("--launcher-flag=--het-group=0-$((SLURM_HET_SIZE - 1))"); fi

# 75: saved and stopped. A job that saved nothing is not requeued, since the next might not either.
trap '' USR1 USR2 # Until there is a run to pass them on to.
baton run --stopped-exit-code 0 --unsaved-exit-code 1 "${parts[@]}" -- "$@" &
run=$!

# Slurm sends SIGTERM when it ends the job, and --signal=B:USR1 reaches only this shell.
trap 'kill -TERM "$run" 2>/dev/null' TERM
trap 'kill -USR1 "$run" 2>/dev/null' USR1 USR2
while kill -0 "$run" 2>/dev/null; do wait "$run"; done # A signal interrupts the wait.
wait "$run"
code=$?
((code == 75)) || exit "$code"

# In an array, one element's plain id also stands for the whole array.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
unset "${!SQUEUE_@}" # They can hide the job.
for pause in 0 1 2 4 8 15 30 60; do # A busy controller fails calls.
  sleep "$pause"
  states=$(squeue --noheader --jobs="$job" --format=%T) || continue
  # A job that no longer runs was cancelled, or Slurm has requeued it.
  if [[ $states != RUNNING* ]] || scontrol requeue "$job"; then break; fi
done
exit 75
