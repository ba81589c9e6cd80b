#!/bin/bash
#SBATCH --job-name=mgreduce
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=01:00:00
#
# Run `mgreduce reduce` on a TLS cluster that lasts as long as the job. Arguments go to `reduce`:
#
#   sbatch --nodes 2 --gpus-per-node 4 deploy/reduce.sbatch data.nc --var sst --device cuda
#
# Submit from a folder that every node sees, with mgreduce's environment active. Outside the
# checkout, set MGREDUCE_DEPLOY to this folder, because SLURM runs a copy of this script.
set -euo pipefail
deploy=${MGREDUCE_DEPLOY:-$SLURM_SUBMIT_DIR/deploy}
job=$(mktemp -d "$SLURM_SUBMIT_DIR/.mgreduce-$SLURM_JOB_ID-XXXX")
log=mgreduce-$SLURM_JOB_ID-cluster.log
trap 'jobs -p | xargs -r kill; wait; rm -rf "$job"' EXIT

"$deploy/certificates.sh" "$job" >/dev/null
export DASK_CONFIG=$job/dask.yaml
export DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=120s # Python starts slowly on a shared disk.

"$deploy/scheduler.sh" --host "$(hostname)" --port 0 --scheduler-file "$job/scheduler.json" \
    >>"$log" 2>&1 &
scheduler=$!
until [ -s "$job/scheduler.json" ]; do
    kill -0 "$scheduler" 2>/dev/null || { echo "the scheduler failed; see $log" >&2; exit 1; }
    sleep 0.5
done
srun --cpus-per-task="$SLURM_CPUS_ON_NODE" \
    "$deploy/worker.sh" --scheduler-file "$job/scheduler.json" >>"$log" 2>&1 &

mgreduce reduce "$@" --scheduler "$job/scheduler.json"
