#!/usr/bin/env bash
# Builds Rust plugins by all three routes, and runs each in a host: `oarlock new`'s two projects and the
# examples. It ends with status 2 if a route's tools are missing.
#
# WASI_PATH may name folders to put first on PATH for the two routes that need a WASI target.
set -euo pipefail
# shellcheck source=scripts/local.sh
source "$(dirname "$0")/local.sh"
cd "$scratch"
export CARGO_TARGET_DIR=$target/toolchains

has_target() { [ -d "$(rustc --print target-libdir --target "$1")" ]; }

# try_route NAME FOLDER BUILD...: FOLDER is where BUILD leaves its modules.
try_route() {
    local route=$1 built=$CARGO_TARGET_DIR/$2 name build=("${@:3}")
    printf '\n== %s, with %s\n' "${build[*]}" "$(rustc --version)"
    oarlock new "greeter-$route" >/dev/null
    oarlock new "owners-$route" --policy >/dev/null
    for name in "greeter-$route" "owners-$route"; do
        (cd "$name" && "${build[@]}" --quiet)
        oarlock test "$built/${name//-/_}.wasm" "$name/cases"
        oarlock load "$built/${name//-/_}.wasm" --yes 2>/dev/null
    done
    sed "s/name: sample/name: $route/" "greeter-$route/cases/basic/input.yaml" >parent.yaml
    kubectl apply -f parent.yaml
    kubectl wait --for=condition=Ready -f parent.yaml
    oarlock unload "owners-$route"

    sed -i.bak 's/^        Ok(())/        panic!("on purpose")/' "greeter-$route/src/lib.rs"
    (cd "greeter-$route" && "${build[@]}" --quiet)
    { oarlock render "$built/greeter_$route.wasm" -f parent.yaml 2>&1 || true; } | grep -m1 'PluginFailed.*src/lib.rs:[0-9]*:.*on purpose'

    for name in "$root"/plugins/*/Cargo.toml; do
        name=$(basename "$(dirname "$name")")
        (cd "$root" && "${build[@]}" --quiet --package "$name")
        oarlock test "$built/${name//-/_}.wasm" "$root/plugins/$name/cases" | tail -1
        oarlock load "$built/${name//-/_}.wasm" --plugin-dir "$scratch/plugins" --yes 2>/dev/null
    done
}

kubectl create namespace shared-secrets
missing=()
try_route core wasm32-unknown-unknown/release cargo build --release --target wasm32-unknown-unknown
PATH=${WASI_PATH:+$WASI_PATH:}$PATH
if has_target wasm32-wasip2; then
    try_route wasi wasm32-wasip2/debug cargo build --target wasm32-wasip2
else
    missing+=("the target wasm32-wasip2: rustup target add wasm32-wasip2")
fi
if ! has_target wasm32-wasip1; then
    missing+=("the target wasm32-wasip1, for cargo component: rustup target add wasm32-wasip1")
elif ! command -v cargo-component >/dev/null; then
    missing+=("cargo component: cargo install cargo-component --locked")
else
    try_route component wasm32-wasip1/debug cargo component build
fi

if ((${#missing[@]})); then
    printf '\nNot every route was run. Missing:\n' >&2
    printf '  %s\n' "${missing[@]}" >&2
    exit 2
fi
printf '\nAll three routes work.\n'
