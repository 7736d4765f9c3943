#!/usr/bin/env bash
# Builds the host, the Rust plugins and the runtimes of a released commit from this repository's history,
# for the upgrade test. They end up in target/released/COMMIT, beside that commit's source.
#
# Usage: scripts/released.sh COMMIT
set -euo pipefail

commit=$1
root=$(cd "$(dirname "$0")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
release=$target/released/$commit
[ ! -e "$release/complete" ] || exit 0

if [ "$(git -C "$root" rev-parse --is-shallow-repository)" = true ]; then
    git -C "$root" fetch --unshallow
fi
mkdir -p "$release/source"
git -C "$root" archive "$commit" | tar -x -C "$release/source"

cd "$release/source"
export CARGO_TARGET_DIR=$release

# The host's compiled dependencies are shared with the checkout. Cargo keeps the workspace's own crates apart
# for each wrapper, so this one, which does nothing, stops the two versions from replacing each other.
printf '#!/bin/sh\nexec "$@"\n' >"$release/wrapper"
chmod +x "$release/wrapper"
# There are no examples. Asking for them turns on the same features of the dependencies as `make build`.
RUSTC_WORKSPACE_WRAPPER=$release/wrapper CARGO_BUILD_BUILD_DIR=$target \
    cargo build --locked --workspace --bin oarlock --examples

# The plugins share nothing. A module's file name has no hash in it, so the checkout's would take its place.
cargo plugins --locked
for runtime in helm gatekeeper; do
    [ ! -d "plugins/$runtime" ] || scripts/plugins.sh "$runtime"
done
touch "$release/complete"
