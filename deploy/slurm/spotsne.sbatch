#!/bin/bash
# Runs one spotsne job across an allocation, with a worker on each node:
#
#     sbatch --nodes 3 --cpus-per-task 16 --mem 32G spotsne.sbatch embed cells.csv -o embedding.csv
#
# In a job array, %a in an argument is replaced by the element's index.
#
# SPOTSNE        the executable, if it is not on the PATH
# SPOTSNE_STATE  a directory shared by all nodes, for checkpoints [./spotsne-JOB]
#
#SBATCH --job-name=spotsne
#SBATCH --ntasks-per-node=1
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append
set -u

spotsne=${SPOTSNE:-spotsne}
job_id=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}
state_directory=${SPOTSNE_STATE:-$PWD/spotsne-$job_id}
if [[ ${SLURM_ARRAY_JOB_ID-} ]]; then
    # One element's SLURM_JOB_ID is the array's own id, by which scancel and scontrol would address every element.
    job_id+=_$SLURM_ARRAY_TASK_ID
    state_directory=${state_directory%/}_$SLURM_ARRAY_TASK_ID
    set -- "${@//%a/$SLURM_ARRAY_TASK_ID}"
fi
cluster_file=$state_directory/cluster.toml
interruption=
trap 'interruption="time limit reached"' USR1
trap 'interruption=terminated' TERM

is_alive() { kill -0 "$1" 2>/dev/null; }

# Loops because a trapped signal interrupts `wait`.
stop_process() {
    kill -TERM "$1" 2>/dev/null
    while is_alive "$1"; do wait "$1"; done
}

# Usage: run_worker FIRST_NODE COMMAND... The first node's memory limit also covers the coordinator and the client, so
# its worker leaves them 512 MiB, or half of a smaller allocation. 0 means unlimited.
run_worker() {
    if [[ $SLURMD_NODENAME == "$1" ]]; then
        local mebibytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_ON_NODE))}
        export SLURM_MEM_PER_NODE=$((mebibytes > 1024 ? mebibytes - 512 : mebibytes / 2))
    fi
    exec "${@:2}"
}

exit_job() {
    if [[ ${client_pid-} ]]; then stop_process "$client_pid"; fi
    # srun would forward SIGTERM as SIGKILL. On SIGINT the workers drain: they complete the checkpoint, then exit.
    scancel --signal=INT "$job_id" 2>/dev/null
    stop_process "$coordinator_pid"
    if [[ ${workers_pid-} ]]; then
        for _ in {1..50}; do is_alive "$workers_pid" && sleep 0.1; done
        stop_process "$workers_pid"
    fi
    if [[ $interruption ]]; then echo "spotsne: $interruption; the job can be resumed from $state_directory" >&2; fi
    # Slurm terminates this script when it requeues the job.
    if [[ $interruption == "time limit reached" ]]; then trap - TERM && scontrol requeue "$job_id" && sleep 60; fi
    exit "$1"
}

# `--data-root /` grants no extra access: only this user can read the token.
"$spotsne" coordinator --state "$state_directory" --store "$state_directory/store" --listen 0.0.0.0:0 --data-root / &
coordinator_pid=$!
until "$spotsne" jobs list --cluster "$cluster_file" &>/dev/null; do
    if [[ $interruption ]] || ! is_alive $coordinator_pid; then exit_job 1; fi
    sleep 0.1
done

# Without --cpus-per-task, each worker gets all of its own node's CPUs, whose count may differ between nodes.
cpu_option=${SLURM_CPUS_PER_TASK:+--cpus-per-task=$SLURM_CPUS_PER_TASK}
srun --ntasks-per-node=1 "${cpu_option:---cpu-bind=none}" --no-kill --kill-on-bad-exit=0 --wait=0 \
    bash -c "$(declare -f run_worker); run_worker \"\$@\"" bash "$SLURMD_NODENAME" \
    "$spotsne" worker --cluster "$cluster_file" --connect-timeout 120 &
workers_pid=$!

"$spotsne" "$@" --cluster "$cluster_file" &
client_pid=$!
while is_alive $client_pid; do
    # Without the coordinator or the workers, the client would block until the time limit.
    if [[ $interruption ]] || ! is_alive $coordinator_pid || ! is_alive $workers_pid; then exit_job 1; fi
    sleep 0.2
done
wait $client_pid
status=$?

if ((status == 0)); then
    interruption=
    if [[ -z ${SPOTSNE_STATE-} ]]; then trap 'rm -rf "$state_directory"' EXIT; fi
fi
exit_job $status
