#!/usr/bin/env bash
# Runs embed and decode on real platforms, injects faults during each job, and compares the outputs with a local run's:
#
#     deploy/test.sh [--install-only] slurm|kubernetes|compose|s3|browser...
#
# Requires root on Debian, micromamba and, for Kubernetes and Compose, a Docker engine. Installs all other dependencies.
set -euo pipefail
REPOSITORY=$(realpath "$(dirname "$0")/..")
TARGET=$(realpath -m "${CARGO_TARGET_DIR:-$REPOSITORY/target}")
TOOLS=${SPOTSNE_TEST_TOOLS:-$TARGET/test-tools}
IMAGE=localhost/spotsne:test-$$
source "$REPOSITORY/deploy/tests/helpers.sh"

debian_packages=(curl iproute2 jq openssl procps)
conda_packages=()
needs_image=
is_install_only=
for platform in "${@:-none}"; do
    case $platform in
    --install-only) is_install_only=yes ;;
    slurm) debian_packages+=(munge slurm-client slurmctld slurmd) ;;
    kubernetes)
        debian_packages+=(busybox-static conntrack containernetworking-plugins iptables nftables)
        conda_packages+=(coredns=1.8 etcd=3.4 kubernetes-{client,node,server}'=1.34' kubernetes-helm=4 minio-server)
        needs_image=yes
        ;;
    compose) conda_packages+=(docker-compose) needs_image=yes ;;
    s3) conda_packages+=(minio-server) ;;
    browser) debian_packages+=(chromium chromium-driver fonts-dejavu-core) ;;
    *) fail_test "usage: deploy/test.sh slurm|kubernetes|compose|s3|browser..." ;;
    esac
done

install_conda_packages() {
    if (($# == 0)); then return; fi
    local subcommand=create
    if [[ -d $TOOLS/conda-meta ]]; then subcommand=install; fi
    micromamba $subcommand --yes --quiet --prefix "$TOOLS" --channel conda-forge "$@"
}

# Writes a table of 10 clusters, and an experiment that repeats the demo's first tile on an 8 x 8 grid. The tiles are
# hard links, since copies would take 600 MB.
generate_inputs() {
    awk 'BEGIN {
        srand(1)
        print "a,b,c,d,e,f,g,h,i,j"
        for (row = 0; row < 120000; row++) for (column = 0; column < 10; column++)
            printf "%.3f%s", 3 * (row % 10 == column) + rand() + rand(), column < 9 ? "," : "\n"
    }' >cells.csv
    spotsne demo -o ../demo --quiet 2>/dev/null
    cp ../demo/tissue/codebook.txt .
    printf 'codebook = "codebook.txt"\naxes = "rcyx"\n' >experiment.toml
    for origin in {0..3500..500},{0..3500..500}; do
        ln ../demo/tissue/tile_0.npy "tile_${origin/,/_}.npy"
        printf '[[tiles]]\npath = "tile_%s.npy"\norigin = [%s]\n' "${origin/,/_}" $origin >>experiment.toml
    done
    rm -r ../demo/tissue
}

# Runs a command in new network, mount, UTS and PID namespaces: no external route, a private /run, and no process
# that outlives the command.
run_isolated() {
    local namespace=spotsne-$$ status=0
    ip netns add $namespace
    nsenter --net=/run/netns/$namespace unshare --mount --uts --pid --fork --mount-proc --kill-child \
        bash -c 'mount -t tmpfs none /run && ip link set lo up && { "$@" & wait $!; }' isolated "$@" || status=$?
    ip netns delete $namespace
    find /sys/fs/cgroup/*/$namespace -depth -type d -delete 2>/dev/null || true
    return $status
}

# Not under TMPDIR, which the unprivileged test users may be unable to traverse.
WORK_DIRECTORY=$(mktemp --directory /tmp/spotsne-test.XXXXXX)
chmod 755 "$WORK_DIRECTORY"
trap 'rm -rf "$WORK_DIRECTORY"; if [[ $needs_image ]]; then docker image rm "$IMAGE" &>/dev/null || true; fi' EXIT
export REPOSITORY TOOLS IMAGE WORK_DIRECTORY PATH=$WORK_DIRECTORY/bin:$PATH:$TOOLS/bin CGROUP=spotsne-$$

log_step "installing and building"
install_debian_packages "${debian_packages[@]}" &
install_pid=$!
install_conda_packages "${conda_packages[@]}"
wait $install_pid
if [[ $is_install_only ]]; then exit; fi
if [[ $needs_image ]]; then
    "$REPOSITORY/deploy/image/build.sh" "$IMAGE"
    docker save "$IMAGE" >"$WORK_DIRECTORY/image.tar"
else
    "$REPOSITORY/deploy/image/build.sh" --no-image
fi
install -D "$TARGET/image/root/bin/spotsne" "$WORK_DIRECTORY/bin/spotsne"

log_step "computing the expected outputs locally"
mkdir "$WORK_DIRECTORY/inputs" "$WORK_DIRECTORY/expected"
cd "$WORK_DIRECTORY/inputs"
generate_inputs
spotsne embed cells.csv -o ../expected/embedding.csv --quiet
spotsne decode experiment.toml -o ../expected/decoded --quiet

unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
for platform in "$@"; do
    log_step "$platform"
    export TEST_DIRECTORY=$WORK_DIRECTORY/$platform
    mkdir "$TEST_DIRECTORY"
    cp --recursive --preserve=links "$WORK_DIRECTORY/inputs" "$TEST_DIRECTORY/data"
    cd "$TEST_DIRECTORY"
    # Compose uses the host's Docker engine, which isolates it in a Docker network instead.
    launcher=run_isolated
    if [[ $platform == compose ]]; then launcher='env'; fi
    if ! $launcher timeout 300 bash "$REPOSITORY/deploy/tests/$platform.sh"; then
        find "$TEST_DIRECTORY" -maxdepth 2 \( -name '*.log' -o -name '*.out' \) -exec tail -v -n 25 {} +
        df --human-readable "$TEST_DIRECTORY"
        fail_test "$platform failed"
    fi
    cd "$WORK_DIRECTORY"
    rm -rf "$TEST_DIRECTORY"
done
log_step "passed: $*"
