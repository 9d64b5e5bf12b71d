#!/usr/bin/env bash
# Links spotsne statically and builds an image that contains nothing else: build.sh [TAG]
# With --no-image it only fills target/image/, for another builder or for copying the executable to a cluster.
set -euo pipefail
cd "$(dirname "$0")/../.."
context=${CARGO_TARGET_DIR:-target}/image
certificates=/etc/ssl/certs/ca-certificates.crt

# Only the final link step differs from the default release build, so its compiled libraries are reused.
cargo rustc --release --locked --bin spotsne -- -C target-feature=+crt-static -C strip=symbols

rm -rf "$context"
install -D "$context/../release/spotsne" "$context/root/bin/spotsne"
# A new volume inherits mode 1777 from its mount point, so it is writable by any container UID.
install -d -m 1777 "$context"/root/{data,state,tmp,worker}
# For S3 over HTTPS.
if [[ -f $certificates ]]; then install -D -m 644 $certificates "$context/root$certificates"; fi
cp deploy/image/Dockerfile "$context"

if [[ ${1-} != --no-image ]]; then docker build --quiet --tag "${1:-spotsne}" "$context"; fi
