#!/bin/bash
# A Slurm job that saves before its time limit and on preemption, and requeues itself until the run
# has ended. Copy it, or use it as it is:
#
#   sbatch --nodes=2 --ntasks=8 --time=4:00:00 slurm-job.sh ./train --epochs 10
#
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm sends SIGTERM when it ends the job. The shell must stay until the ranks have saved.
trap : TERM

# 75: saved and stopped. A job that saved nothing is not requeued, since the next might not either.
baton run --stopped-exit-code 0 --unsaved-exit-code 1 -- "$@"
code=$?

# A job that no longer runs was cancelled, or Slurm has requeued it. In an array, one element's
# plain id also stands for the whole array.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
if [[ $code == 75 && $(squeue --noheader --jobs="$job" --format=%T) == RUNNING ]]; then
  scontrol requeue "$job"
fi
exit "$code"
