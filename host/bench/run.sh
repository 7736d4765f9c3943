#!/usr/bin/env bash
# Builds every contender for release, and runs the benchmark with these arguments.
set -euo pipefail
cd "$(dirname "$0")/../.."
release=${CARGO_TARGET_DIR:-$PWD/target}/release

cargo build --release --locked --package oarlock --package oarlock-bench
(cd host/bench/go && go build -o "$release/go-operator" .)
if [[ " $* " != *" quick "* ]]; then
    sh plugins/team-quota/build.sh >&2
    (cd plugins/public-route && npm install --silent --no-package-lock && npm run --silent build >&2)
fi
"$release/oarlock-bench" "$@"
