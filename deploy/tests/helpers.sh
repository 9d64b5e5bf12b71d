# Helpers for the platform tests. Each test defines `list_jobs`, and may override `pause_workers` and `resume_workers`.
set -Eeuo pipefail
trap 'echo "${BASH_SOURCE##*/}:$LINENO: status $? from: $BASH_COMMAND" >&2' ERR

WAIT_TIMEOUT_SECONDS=90

log_step() { printf '[%3d s] %s\n' $SECONDS "$*"; }

fail_test() {
    echo "error: $*" >&2
    exit 1
}

install_debian_packages() {
    if dpkg-query --status "$@" &>/dev/null; then return; fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# Runs a command in the background, with its output in $TEST_DIRECTORY/COMMAND.log.
start_daemon() { "$@" </dev/null &>"$TEST_DIRECTORY/$1.log" & }

# Polls a command until it succeeds.
wait_until() {
    local deadline=$((SECONDS + WAIT_TIMEOUT_SECONDS))
    until "$@" &>"$TEST_DIRECTORY/wait_until.log"; do
        ((SECONDS < deadline)) || fail_test "timed out after $WAIT_TIMEOUT_SECONDS s waiting for: $*"
        sleep 0.1
    done
}

# Usage: run_documented_command PAGE COMMAND. Fails unless COMMAND is a line of docs/PAGE.md.
run_documented_command() {
    grep --quiet --line-regexp --fixed-strings -- "$2" "$REPOSITORY/docs/$1.md" || fail_test "docs/$1.md has no line: $2"
    eval "$2"
}

# Succeeds if the output of `list_jobs` satisfies a jq predicate.
status_matches() { list_jobs | jq --exit-status "$1" >/dev/null; }

# Usage: pause_at_progress COUNT. Pauses the workers once a job has completed COUNT iterations or decoding tasks, so
# that a fault is injected during the job on a machine of any speed.
pause_at_progress() {
    local predicate="any(.jobs[]; .state == \"running\" and (.iteration >= $1 or (.stage == \"decode\" and .done >= $1)))"
    wait_until status_matches "$predicate"
    pause_workers
    status_matches "$predicate" || fail_test "the job finished before the workers were paused at progress $1"
}

# The test's PID namespace contains only its own processes. A draining worker may exit before it is signalled.
list_worker_pids() { pgrep --full '^[^ ]*spotsne worker'; }
signal_workers() { list_worker_pids | xargs kill "-$1" 2>/dev/null || true; }
pause_workers() { signal_workers STOP; }
resume_workers() { signal_workers CONT; }

# Compares an output in the current directory with that of the local run.
assert_matches_local_run() {
    diff --brief --recursive --exclude run.json --exclude .spotsne.json "$WORK_DIRECTORY/expected/$1" "$1"
    log_step "$1 is bit-identical to the local run's"
}
