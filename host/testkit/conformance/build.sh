#!/usr/bin/env bash
# Builds one language's conformance plugin on the SDK of this checkout, and prints the path of its module.
#
# Usage: host/testkit/conformance/build.sh rust|go|python|js
set -euo pipefail
cd "$(dirname "$0")/../../.."

language=${1:-}
sources=host/testkit/conformance
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
project=$target/conformance/$language
module=$target/conformance/$language.wasm
mkdir -p "$target/conformance"

# Lays out a project as `oarlock new` does, with the conformance plugin and its world.
make_project() {
    mkdir -p "$project"
    rm -rf "$project/wit"
    cp -RL wit "host/templates/$language/common/." "$sources/$language/"plugin.* "$project"
    cat "$sources/world.wit" >>"$project/wit/world.wit"
    sed "s/@name@/conformance/; s/@world@/conformance/" "host/templates/$language/common/$1" >"$project/$1"
}

case $language in
rust)
    cargo plugins --quiet
    cp "$target/wasm32-unknown-unknown/plugin/conformance.wasm" "$module"
    ;;
go)
    CGO_ENABLED=0 GOOS=wasip1 GOARCH=wasm go build -C "$sources/go" -buildmode=c-shared -trimpath -buildvcs=false -ldflags=-s -o "$module"
    ;;
python)
    make_project build.sh
    sh "$project/build.sh" >&2
    mv "$project/conformance.wasm" "$module"
    ;;
js)
    make_project package.json
    (cd "$project" && npm install --silent --no-package-lock && npm run --silent build) >&2
    mv "$project/conformance.wasm" "$module"
    ;;
*)
    echo "usage: $0 rust|go|python|js" >&2
    exit 2
    ;;
esac
echo "$module"
