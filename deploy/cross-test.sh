#!/usr/bin/env bash
# Cross-compiles spotsne on Linux x86-64, and checks that other platforms give the same outputs:
#
#     deploy/cross-test.sh aarch64|windows|macos...
#
# aarch64  runs the pinned hashes and the SIMD kernels' tests under QEMU
# windows  runs `spotsne demo` and a job with worker processes under Wine, and compares the outputs with a native run's
# macos    runs `cargo check`
#
# Requires root on Debian, Linux 6.7 or later and micromamba. Installs all other dependencies. SPOTSNE overrides the
# native executable.
set -euo pipefail
cd "$(dirname "$0")/.."
source deploy/tests/helpers.sh

# The latest on conda-forge. It lacks a standard library for two of the targets, so Cargo builds them from rust-src.
RUST_VERSION=1.96.0
CROSS_DIRECTORY=$(realpath -m "${SPOTSNE_CROSS_DIRECTORY:-${CARGO_TARGET_DIR:-target}/cross}")
TOOLCHAIN=$CROSS_DIRECTORY/rust-$RUST_VERSION

install_toolchain() {
    if [[ -x $TOOLCHAIN/bin/rustc ]]; then return; fi
    # Its other dependencies are a C toolchain, which the system provides.
    micromamba create --yes --quiet --no-deps --prefix "$TOOLCHAIN" --channel conda-forge \
        {rust,rust-src,rust-std-x86_64-unknown-linux-gnu}=$RUST_VERSION
}

# Usage: run_cargo SUBCOMMAND TARGET [ARGUMENT...]
run_cargo() {
    PATH=$TOOLCHAIN/bin:$PATH RUSTC_BOOTSTRAP=1 RUSTC_WORKSPACE_WRAPPER=$PWD/deploy/cross/rustc-wrapper.sh \
        CARGO_TARGET_DIR=$CROSS_DIRECTORY/build \
        cargo "$1" --config deploy/cross/config.toml --profile cross --locked --ignore-rust-version --target "${@:2}"
}

# The tests start aarch64 processes, which start others. The binfmt_misc rule for them is private to a user namespace.
run_with_qemu() {
    local magic='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
    local mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
    unshare --user --map-root-user --mount bash -ec '
        mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
        printf %s "$0" >/proc/sys/fs/binfmt_misc/register
        "$@"' ":aarch64:M::$magic:$mask:$(command -v qemu-aarch64):" "$@"
}

test_aarch64() {
    install_debian_packages g++-aarch64-linux-gnu qemu-user
    export TOOLCHAIN CROSS_DIRECTORY
    export -f run_cargo
    run_with_qemu run_cargo test aarch64-unknown-linux-gnu --no-fail-fast \
        --package spotsne --package spotsne-simd --package spotsne-omp --tests -- pins::outputs pinned_hashes level
}

prepare_windows() {
    install_debian_packages g++-mingw-w64-x86-64-posix wine wine64
    # Cargo builds the standard library, but not its start-up objects.
    local library_directory=$TOOLCHAIN/lib/rustlib/x86_64-pc-windows-gnu/lib name
    mkdir -p "$library_directory"
    for name in rsbegin rsend; do
        RUSTC_BOOTSTRAP=1 "$TOOLCHAIN/bin/rustc" --target x86_64-pc-windows-gnu --emit obj \
            -o "$library_directory/$name.o" "$TOOLCHAIN/lib/rustlib/src/rust/library/rtstartup/$name.rs"
    done

    export WINEPREFIX=$CROSS_DIRECTORY/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml=' LC_ALL=C.UTF-8
    if [[ ! -d $WINEPREFIX ]]; then wine wineboot --init; fi
    local system_directory=$WINEPREFIX/drive_c/windows/system32
    x86_64-w64-mingw32-gcc -shared -o "$system_directory/bcryptprimitives.dll" deploy/cross/bcryptprimitives.c
    for name in libgcc_s_seh-1 libstdc++-6 libwinpthread-1; do
        cp "$(x86_64-w64-mingw32-gcc -print-file-name=$name.dll)" "$system_directory"
    done
}

# Usage: run_jobs DIRECTORY COMMAND...
run_jobs() (
    rm -rf "$1" && mkdir -p "$1" && cd "$1"
    "${@:2}" demo -o demo --quiet
    "${@:2}" embed demo/cells.csv -o map.h5ad --iterations 50 --workers 2 --state ../state --quiet
    rm -rf ../state
)

test_windows() {
    local target=x86_64-pc-windows-gnu outputs=$CROSS_DIRECTORY/outputs
    prepare_windows
    run_cargo build $target --package spotsne
    if [[ -z ${SPOTSNE-} ]]; then cargo build --release --locked; fi
    run_jobs "$outputs/linux" "$(realpath "${SPOTSNE:-${CARGO_TARGET_DIR:-target}/release/spotsne}")"
    run_jobs "$outputs/windows" wine "$CROSS_DIRECTORY/build/$target/cross/spotsne.exe"
    # These two record times.
    diff --brief --recursive --exclude run.json --exclude .spotsne.json "$outputs"/{linux,windows}
}

# A check links nothing, so `true` replaces the C compiler and Apple's SDK is not needed.
test_macos() {
    CC_aarch64_apple_darwin=true CXX_aarch64_apple_darwin=true AR_aarch64_apple_darwin=true SDKROOT=/ \
        PYO3_CROSS_PYTHON_VERSION=3.10 run_cargo check aarch64-apple-darwin --workspace --exclude spotsne-fuzz --all-targets
}

for platform in "${@:-none}"; do
    [[ $platform =~ ^(aarch64|windows|macos)$ ]] || fail_test "usage: deploy/cross-test.sh aarch64|windows|macos..."
done
install_toolchain
for platform in "$@"; do
    log_step "$platform"
    "test_$platform"
done
log_step "passed: $*"
