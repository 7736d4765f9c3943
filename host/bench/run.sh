#!/usr/bin/env bash
# Builds every contender for release, and runs the benchmark with these arguments.
set -euo pipefail
cd "$(dirname "$0")/../.."
release=${CARGO_TARGET_DIR:-$PWD/target}/release

cargo build --release --locked --package oarlock --package oarlock-bench
(cd host/bench/go && go build -o "$release/go-operator" .)

# The etcd of Kubernetes 1.34, which conda-forge lacks. With the older one that the tests use, the API server
# can neither stream a list nor answer a consistent one from its cache.
etcd=$release/etcd-3.6.5
if [ ! -x "$etcd/etcd" ]; then
    mkdir -p "$etcd"
    echo "module etcd" >"$etcd/go.mod"
    (cd "$etcd" && go get go.etcd.io/etcd/server/v3@v3.6.5 && go build -o etcd go.etcd.io/etcd/server/v3)
fi
if [[ " $* " != *" quick "* ]]; then
    sh plugins/team-quota/build.sh >&2
    (cd plugins/public-route && npm install --silent --no-package-lock && npm run --silent build >&2)
fi
PATH=$etcd:$PATH "$release/oarlock-bench" "$@"
