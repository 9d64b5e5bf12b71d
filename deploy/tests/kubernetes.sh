# Tests the Helm chart under the restricted Pod Security Standard, with an external client behind a port forward.
source "$REPOSITORY/deploy/tests/helpers.sh"
source "$REPOSITORY/deploy/tests/kubernetes_cluster.sh"
export HELM_CACHE_HOME=$TEST_DIRECTORY/helm HELM_CONFIG_HOME=$TEST_DIRECTORY/helm KUBECACHEDIR=$TEST_DIRECTORY/kubectl

list_jobs() { spotsne jobs list --json --cluster cluster.toml --address localhost:7700; }
has_pending_signal() { ! grep --quiet '^ShdPnd:\s*0*$' "/proc/$1/status"; }

# Usage: send_s3_request PATH [CURL_OPTION...]
send_s3_request() {
    curl --silent --show-error --fail --aws-sigv4 aws:amz:us-east-1:s3 --user "test:$MINIO_ROOT_PASSWORD" \
        --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$AWS_ENDPOINT_URL/lab$1" "${@:2}"
}

# Starts MinIO, and creates the objects that the chart's values refer to.
create_storage() {
    unset "${!AWS_@}" SPOTSNE_S3_INSTANCE_CREDENTIALS
    MINIO_ROOT_PASSWORD=$(openssl rand -hex 16)
    export MINIO_ROOT_USER=test MINIO_ROOT_PASSWORD MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off
    export AWS_ENDPOINT_URL=http://$NODE_ADDRESS:9000 AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=$MINIO_ROOT_PASSWORD
    start_daemon minio server --address "$NODE_ADDRESS:9000" --certs-dir ../certificates ../objects
    wait_until send_s3_request "" --request PUT
    kubectl create secret generic keys --from-env-file <(env | grep ^AWS_)
    kubectl create serviceaccount lab
    create_persistent_volume data
    kubectl apply --filename - <<CONF
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: lab }
spec: { volumeName: data, accessModes: [ReadWriteOnce], resources: { requests: { storage: 1Gi } } }
CONF
}

# Usage: has_blobs JOB_INDEX
has_blobs() {
    local id listing
    id=$(list_jobs | jq --raw-output ".jobs[$1].id") || fail_test "cannot list the jobs"
    listing=$(send_s3_request '?list-type=2&prefix=store') || fail_test "cannot list the bucket"
    [[ $listing == *"<Key>store/$id/"* ]]
}

has_only_upgraded_pods() {
    kubectl get pods --output json | jq --exit-status '.items | length == 4 and all(.spec.serviceAccountName == "lab")'
}

cd data
ln -s "$REPOSITORY/deploy" .
# The node has two cores, and paused workers must not time out.
cat >values.yaml <<CONF
image: $IMAGE
coordinator:
  resources: { requests: { cpu: 100m } }
  extraArgs: [--worker-timeout=90]
workers:
  resources: { requests: { cpu: 100m }, limits: { cpu: 1, memory: 1Gi } }
CONF

log_step "install"
kubectl label namespace default pod-security.kubernetes.io/enforce=restricted >/dev/null
helm template other deploy/helm --values values.yaml --set coordinator.storageClass=fast |
    kubectl apply --dry-run=server --warnings-as-errors --filename - >/dev/null
run_documented_command kubernetes 'helm install spotsne deploy/helm --values values.yaml --wait' >/dev/null
run_documented_command kubernetes "(umask 077; kubectl get secret spotsne -o 'jsonpath={.data.cluster\.toml}' | base64 -d >cluster.toml)"
run_documented_command kubernetes 'while sleep 1; do kubectl port-forward service/spotsne 7700 || true; done &' &>"$TEST_DIRECTORY/forward.log"
wait_until status_matches '.workers | length == 2 and all(.threads == 1 and .memory <= 1024 * 1024 * 1024)'
run_documented_command kubernetes 'spotsne tokens create alice -o alice.toml --cluster cluster.toml --address localhost:7700' 2>/dev/null

log_step "decode, and scale up"
run_documented_command kubernetes 'spotsne decode experiment.toml -o decoded --cluster cluster.toml --address localhost:7700' &>"$TEST_DIRECTORY/decode.log" &
client_pid=$!
pause_at_progress 4
run_documented_command kubernetes 'helm upgrade spotsne deploy/helm --reuse-values --set workers.replicas=3' >/dev/null
wait_until status_matches '.workers | length == 3 and all(.tasks > 0)'
resume_workers
wait $client_pid
assert_matches_local_run decoded

log_step "upgrade from a Secret without a worker token, to S3, a data claim, a ServiceAccount and IPv6"
create_storage >/dev/null
kubectl patch secret spotsne --patch '{"data": {"worker-token": null, "worker.toml": null}}' >/dev/null
helm upgrade spotsne deploy/helm --reuse-values --wait --set "data.claim=lab,data.path=$PWD,serviceAccountName=lab,ipv6=true" \
    --set 's3.secret=keys,s3.store=s3://lab/store,s3.dataRoots={s3://lab/in}' >/dev/null
wait_until has_only_upgraded_pods
wait_until status_matches '.workers | length == 3'
denial=$(kubectl exec deployment/spotsne-worker -- spotsne jobs list --cluster /secret/worker.toml 2>&1 || true)
[[ $denial == *"got worker"* ]] || fail_test "expected the worker's token to have the worker role, got: $denial"

log_step "embed a table in S3"
head -n 200 cells.csv >small.csv
send_s3_request /in/small.csv --upload-file small.csv
spotsne embed small.csv -o "$TEST_DIRECTORY/small.csv" &>"$TEST_DIRECTORY/small.log"
spotsne embed s3://lab/in/small.csv -o small-embedding.csv --cluster alice.toml --address localhost:7700 &>"$TEST_DIRECTORY/small.log"
cmp "$TEST_DIRECTORY/small.csv" small-embedding.csv
has_blobs 1 || fail_test "the job has no object in s3://lab/store"

log_step "embed a table in the data claim, and delete a worker and then the coordinator"
pause_workers
run_documented_command kubernetes 'spotsne embed cells.csv -o embedding.csv --cluster alice.toml --address localhost:7700' &>"$TEST_DIRECTORY/embed.log" &
client_pid=$!
wait_until status_matches '.jobs | length == 3'
if has_blobs 2; then fail_test "cells.csv was uploaded; expected it to be read in place"; fi
resume_workers
pause_at_progress 20
pod=$(list_jobs | jq --raw-output 'first(.workers[] | select(.shares > 0)).name')
kubectl logs --follow "$pod" >"$TEST_DIRECTORY/worker.log" &
kubectl delete pod "$pod" --wait=false >/dev/null
wait_until has_pending_signal "$(pgrep --full -- "--name=$pod")"
resume_workers
wait_until status_matches "all(.workers[]; .name != \"$pod\")"
pause_at_progress 20
wait_until grep 'draining the worker' "$TEST_DIRECTORY/worker.log"
kubectl logs --follow spotsne-coordinator-0 >"$TEST_DIRECTORY/coordinator.log" &
kubectl delete pod spotsne-coordinator-0 --wait=false >/dev/null
wait_until grep checkpointing "$TEST_DIRECTORY/coordinator.log"
resume_workers
wait $client_pid
assert_matches_local_run embedding.csv
kubectl logs spotsne-coordinator-0 | jq --exit-status --slurp 'length > 0' >/dev/null
status_matches '[.jobs[].owner] == ["", "alice", "alice"] and all(.jobs[]; .state == "succeeded")'
