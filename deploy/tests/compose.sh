# Tests deploy/compose.yaml on the host's Docker engine, with a unique project name and an ephemeral port.
source "$REPOSITORY/deploy/tests/helpers.sh"
export COMPOSE_PROJECT_NAME=$CGROUP DOCKER_CONFIG=$TEST_DIRECTORY/docker SPOTSNE_IMAGE=$IMAGE SPOTSNE_PORT=0 SPOTSNE_THREADS=1
mkdir -p docker/cli-plugins
ln -s "$TOOLS/bin/docker-compose" docker/cli-plugins/

list_jobs() { spotsne jobs list --json --cluster cluster.toml --address "$address"; }
pause_workers() { docker pause "${worker_containers[@]}" >/dev/null; }
resume_workers() { docker unpause "${worker_containers[@]}" >/dev/null; }

# Runs a job, disconnects one busy worker from the network, and reconnects it after the job has finished.
run_with_network_partition() {
    run_documented_command containers "docker compose run --rm client $1 --cluster /state/cluster.toml" </dev/null &>"$TEST_DIRECTORY/client.log" &
    local client_pid=$! worker
    pause_at_progress 4
    worker=$(list_jobs | jq --raw-output 'first(.workers[] | select(.tasks + .shares > 0)).name | sub("-1$"; "")')
    docker network disconnect "${COMPOSE_PROJECT_NAME}_default" "$worker"
    resume_workers
    wait $client_pid
    # Speculation can finish the job before the worker times out.
    wait_until status_matches '.workers | length == 1'
    docker network connect "${COMPOSE_PROJECT_NAME}_default" "$worker"
    wait_until status_matches '.workers | length == 2'
}

export COMPOSE_FILE=$REPOSITORY/deploy/compose.yaml SPOTSNE_DATA=$TEST_DIRECTORY/data SPOTSNE_USER=4321:4321
chown -R $SPOTSNE_USER "$SPOTSNE_DATA"
trap 'docker compose logs &>"$TEST_DIRECTORY/compose.log"; docker compose down --volumes --timeout 1 &>/dev/null' EXIT

run_documented_command containers 'docker compose up --detach --scale worker=2' &>"$TEST_DIRECTORY/up.log"
cd "$SPOTSNE_DATA"
mapfile -t worker_containers < <(docker compose ps --quiet worker)
address=$(docker compose port coordinator 7700)
wait_until run_documented_command containers 'docker compose cp coordinator:/state/cluster.toml .'
wait_until status_matches '.workers | length == 2'
denial=$(docker exec "${worker_containers[0]}" spotsne jobs list --cluster /worker/cluster.toml 2>&1 || true)
[[ $denial == *"got worker"* ]] || fail_test "expected the worker's token to have the worker role, got: $denial"

log_step "decode, with one worker partitioned"
run_with_network_partition "decode experiment.toml -o decoded"
assert_matches_local_run decoded

log_step "embed, with one worker partitioned"
run_with_network_partition "embed cells.csv -o embedding.csv"
assert_matches_local_run embedding.csv
run_documented_command containers 'docker compose down' &>"$TEST_DIRECTORY/down.log"

log_step "embed in one container"
rm embedding.csv
run_documented_command containers 'docker run --rm --user "$SPOTSNE_USER" --volume "$SPOTSNE_DATA:/data" $SPOTSNE_IMAGE embed cells.csv -o embedding.csv' &>"$TEST_DIRECTORY/run.log"
assert_matches_local_run embedding.csv
