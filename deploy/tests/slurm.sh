# Tests spotsne.sbatch as an unprivileged user on four Slurm nodes, each with its own host name and IP address.
source "$REPOSITORY/deploy/tests/helpers.sh"

start_slurm() {
    hostname control
    ip link add switch type bridge
    ip address add 10.77.0.254/24 dev switch
    ip link set switch up
    printf '127.0.0.1 localhost\n10.77.0.254 control\n' >hosts
    for node in n{1..4}; do
        ip netns add $node
        ip link add $node type veth peer name eth0 netns $node
        ip link set $node master switch up
        ip -n $node address add 10.77.0.${node#n}/24 dev eth0
        ip -n $node link set eth0 up
        ip -n $node link set lo up
        echo "10.77.0.${node#n} $node" >>hosts
    done
    mount --bind hosts /etc/hosts

    export SLURM_CONF=$TEST_DIRECTORY/slurm.conf
    mkdir control spool-n{1..4} /run/munge
    cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=control
SlurmUser=root
StateSaveLocation=$TEST_DIRECTORY/control
SlurmctldLogFile=$TEST_DIRECTORY/control.log
SlurmdSpoolDir=$TEST_DIRECTORY/spool-%n
SlurmdPidFile=$TEST_DIRECTORY/%n.pid
SlurmdLogFile=$TEST_DIRECTORY/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=n[1-3] CPUs=4 RealMemory=4000
NodeName=n4 CPUs=1 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=UP
CONF
    mungekey --create --keyfile=munge.key
    munged --force --key-file="$TEST_DIRECTORY/munge.key" --log-file="$TEST_DIRECTORY/munge.log" --seed-file="$TEST_DIRECTORY/munge.seed"
    slurmctld
    for node in n{1..4}; do nsenter --net=/run/netns/$node unshare --uts sh -c "hostname $node && exec slurmd"; done
    wait_until sh -c 'test "$(sinfo --noheader --states=idle --format=%D)" = 4'
}

# Shadows the command, so that the documented command lines run as `nobody`.
sbatch() { setpriv --reuid=nobody --regid=nogroup --clear-groups sbatch "$@"; }
list_jobs() { spotsne jobs list --json --cluster "spotsne-$job/cluster.toml"; }
job_matches() { scontrol show job "$job" | grep --extended-regexp "$1"; }

submit_job() {
    job=$(run_documented_command slurm "sbatch --nodes 3 --cpus-per-task 2 --mem 2G spotsne.sbatch $1" | awk '{ print $NF }')
}

# Sends SIGUSR1, as Slurm does shortly before the time limit, and waits for the requeue.
signal_time_limit() {
    scancel --batch --signal=USR1 "$job"
    wait_until grep checkpointing "slurm-$job.out"
    resume_workers
    wait_until job_matches JobState=PENDING
    # Skips the two-minute requeue delay. The nodes reject a job that restarts within the same second.
    scontrol update job="$job" StartTime=now+2
}

assert_success_after_requeue() {
    wait_until job_matches 'JobState=(COMPLETED|FAILED)'
    job_matches 'ExitCode=0:0' >/dev/null
    job_matches 'Restarts=1' >/dev/null
    grep --quiet 'this continued job' "slurm-$job.out"
    [[ ! -e spotsne-$job ]] || fail_test "the state directory spotsne-$job was not deleted"
    assert_matches_local_run "$1"
}

start_slurm
cd data
cp "$REPOSITORY/deploy/slurm/spotsne.sbatch" .
chown -R nobody .

log_step "a failed job propagates its exit status"
job=$(sbatch --parsable --nodes 2 --mem 1G spotsne.sbatch embed codebook.txt -o embedding.csv --columns absent)
wait_until job_matches JobState=FAILED
job_matches ExitCode=1:0 >/dev/null
grep --quiet '^error: .*absent' "slurm-$job.out"

log_step "a local run may use all of --mem on an exclusive node"
head -n 300 cells.csv | tee small_1.csv >small_2.csv
job=$(sbatch --parsable --nodelist n1 --exclusive --cpus-per-task 1 --mem 160M --wrap 'spotsne embed small_1.csv -o small.csv')
wait_until job_matches 'JobState=(COMPLETED|FAILED)'
job_matches ExitCode=0:0 >/dev/null

log_step "a job array on unequal nodes: one element's time limit leaves the other running"
array=$(sbatch --parsable --array 1-2 --nodes 2 --exclusive --mem 2G spotsne.sbatch \
    embed small_%a.csv -o small_%a.npy --exaggeration-iterations 10 --iterations 100000)
workers=
for job in "$array"_{1,2}; do
    wait_until status_matches '(.workers | length == 2) and .jobs[0].iteration > 0'
    workers+=$(list_jobs | jq '.workers | sort_by(.name)')
done
# The first node's worker has 512 MiB less, of which 90% is for jobs. Only n4 has one CPU.
jq --exit-status --slurp --argjson cores "$(nproc)" '
    all(.[]; (.[1].memory - .[0].memory) / 1048576 | round == 461)
    and all(.[][]; .threads == ([if .name | startswith("n4") then 1 else 4 end, $cores] | min))' <<<"$workers" >/dev/null
# Slurm gives the array's own id to its last element.
job_matches "^JobId=$array " >/dev/null
scancel --batch --signal=USR1 "$job"
wait_until job_matches JobState=PENDING
job=${array}_1
job_matches Restarts=0 >/dev/null
wait_until status_matches "(.workers | length == 2) and .jobs[0].iteration > $(list_jobs | jq '.jobs[0].iteration')"
scancel "$array"
wait_until sh -c 'test -z "$(squeue --noheader)"'

log_step "decode, and reach the time limit"
submit_job "decode experiment.toml -o decoded"
wait_until status_matches '.workers | length == 3 and all(.threads == 2 and .memory <= 2 * 1024 * 1024 * 1024)'
pause_at_progress 4
signal_time_limit
assert_success_after_requeue decoded

log_step "embed, reach the time limit, and lose a node"
submit_job "embed cells.csv -o embedding.csv"
pause_at_progress 20
signal_time_limit
wait_until status_matches 'any(.workers[]; (.name | startswith("n3")) and .shares > 0)'
pause_at_progress 20
ip link set n3 down
ip netns pids n3 | xargs kill -KILL
scontrol update nodename=n3 state=down reason=test
resume_workers
assert_success_after_requeue embedding.csv
