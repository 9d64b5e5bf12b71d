# Tests S3 inputs, outputs and the blob store against a private MinIO server.
source "$REPOSITORY/deploy/tests/helpers.sh"
unset "${!AWS_@}" SPOTSNE_S3_INSTANCE_CREDENTIALS
endpoint=http://127.0.0.1:9000
MINIO_ROOT_PASSWORD=$(openssl rand -hex 16)
export MINIO_ROOT_USER=test MINIO_ROOT_PASSWORD
export MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off

list_jobs() { spotsne jobs list --json --cluster state/cluster.toml; }

# Usage: send_s3_request PATH [CURL_OPTION...]
send_s3_request() {
    curl --silent --show-error --fail --aws-sigv4 aws:amz:us-east-1:s3 --user "test:$MINIO_ROOT_PASSWORD" \
        --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$endpoint/lab$1" "${@:2}"
}

list_keys() { send_s3_request "?list-type=2&prefix=$1" | { grep --only-matching --perl-regexp '(?<=<Key>)[^<]*' || true; }; }

# Moves the outputs from the bucket to the current directory.
download_outputs() {
    for key in $(list_keys out); do
        send_s3_request "/$key" --create-dirs --output "${key#out/}"
        send_s3_request "/$key" --request DELETE
    done
}

# Usage: assert_fails_with PATTERN COMMAND...
assert_fails_with() {
    if "${@:2}" 2>"$TEST_DIRECTORY/stderr.log"; then fail_test "expected a failure, but the command succeeded: ${*:2}"; fi
    grep --quiet "$1" "$TEST_DIRECTORY/stderr.log" || fail_test "expected stderr to match '$1', got: $(cat "$TEST_DIRECTORY/stderr.log")"
}

start_daemon minio server --address 127.0.0.1:9000 --certs-dir certificates objects
wait_until send_s3_request "" --request PUT
for file in data/*; do send_s3_request "/in/${file#data/}" --upload-file "$file"; done
mkdir local cluster

log_step "in one process"
cd local
export AWS_ENDPOINT_URL=$endpoint AWS_REGION=us-east-1
assert_fails_with 'no credentials' spotsne embed s3://lab/in/cells.csv -o embedding.csv
export AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=$MINIO_ROOT_PASSWORD
assert_fails_with 's3://lab/in/cells.csv' env AWS_SECRET_ACCESS_KEY=wrong spotsne embed s3://lab/in/cells.csv -o embedding.csv
run_documented_command s3 'spotsne embed s3://lab/in/cells.csv -o s3://lab/out/embedding.csv' &>"$TEST_DIRECTORY/local.log"
download_outputs
assert_matches_local_run embedding.csv

log_step "from a public bucket, without credentials"
head -n 300 ../data/cells.csv >small.csv
send_s3_request /public/cells.csv --upload-file small.csv
send_s3_request '?policy=' --request PUT --data '{"Version": "2012-10-17", "Statement":
    [{"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::lab/public/*"}]}'
run_unsigned() { env --unset AWS_ACCESS_KEY_ID --unset AWS_SECRET_ACCESS_KEY AWS_SKIP_SIGNATURE=true "$@"; }
run_unsigned spotsne embed s3://lab/public/cells.csv -o public.npy --quiet
spotsne embed small.csv -o small.npy --quiet
cmp public.npy small.npy
assert_fails_with 'access is denied' run_unsigned spotsne embed s3://lab/in/cells.csv -o private.npy

log_step "on a cluster whose store is the bucket"
cd ../cluster
run_documented_command s3 'spotsne coordinator --state state --store s3://lab/store --data-root s3://lab/in &' &>"$TEST_DIRECTORY/coordinator.log"
for _ in 1 2 3; do run_documented_command s3 'spotsne worker --cluster state/cluster.toml &' &>>"$TEST_DIRECTORY/workers.log"; done
disown -a
wait_until status_matches '.workers | length == 3'
send_s3_request /private.csv --upload-file ../data/cells.csv
assert_fails_with 'data roots' spotsne embed s3://lab/private.csv -o embedding.csv --cluster state/cluster.toml

# A Zarr array of two chunks, of which the second is absent and so has the fill value.
mkdir labels.zarr
jq --null-input '{zarr_format: 2, shape: [2, 4], chunks: [2, 2], dtype: "|u1", fill_value: 2, order: "C", filters: null,
    compressor: null}' >labels.zarr/.zarray
printf '\1\1\1\1' >labels.zarr/0.0
for file in labels.zarr/{.zarray,0.0}; do send_s3_request "/in/$file" --upload-file "$file"; done
printf 'Gene,y,x\nSst,0,1\nSst,1,2\nSst,1,3\n' >spots.csv
spotsne cells spots.csv --labels s3://lab/in/labels.zarr -o cells.csv --cluster state/cluster.toml --quiet
diff cells.csv - <<<$'cell,y,x,area,spots,Sst\n1,0.50,0.50,4,1,1\n2,0.50,2.50,4,2,2'

for job in "decode s3://lab/in/experiment.toml -o s3://lab/out/decoded" "embed s3://lab/in/cells.csv -o s3://lab/out/embedding.csv"; do
    run_documented_command s3 "spotsne $job --cluster state/cluster.toml" &>"$TEST_DIRECTORY/client.log" &
    pause_at_progress 4
    [[ $(list_keys store) ]] || fail_test "no object has the prefix store/"
    kill -KILL "$(list_worker_pids | head -n 1)"
    resume_workers
    wait $!
done
download_outputs
assert_matches_local_run decoded
assert_matches_local_run embedding.csv

run_documented_command s3 'spotsne jobs remove --ended --cluster state/cluster.toml'
is_store_empty() { [[ -z $(list_keys store) ]]; }
wait_until is_store_empty
