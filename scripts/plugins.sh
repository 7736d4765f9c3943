#!/usr/bin/env bash
# Builds plugins into target/plugins/NAME.wasm.
#
# Usage: scripts/plugins.sh [NAME...]    (default: every plugin in plugins/, and gatekeeper-cel)
set -euo pipefail
cd "$(dirname "$0")/.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
mkdir -p "$target/plugins"
[ $# -gt 0 ] || set -- plugins/*/ gatekeeper-cel

for name in "$@"; do
    name=$(basename "$name")
    folder=plugins/$name
    module=$target/plugins/$name.wasm
    tags=
    if [ "$name" = gatekeeper-cel ]; then
        folder=plugins/gatekeeper tags=cel
    fi
    if [ "$name" = internal ]; then
        continue
    elif [ -e "$folder/Cargo.toml" ]; then
        cargo plugins --locked --quiet
        cp "$target/wasm32-unknown-unknown/plugin/${name//-/_}.wasm" "$module"
    elif [ -e "$folder/go.mod" ]; then
        # With no paths and no commit in it, the same source gives the same module anywhere.
        CGO_ENABLED=0 GOOS=wasip1 GOARCH=wasm go build -C "$folder" -tags="$tags" -buildmode=c-shared -trimpath -buildvcs=false -ldflags=-s -o "$module"
    elif [ -e "$folder/build.sh" ]; then
        sh "$folder/build.sh"
        mv "$folder/$name.wasm" "$module"
    elif [ -e "$folder/package.json" ]; then
        (cd "$folder" && npm install --silent --no-package-lock && npm run --silent build)
        mv "$folder/$name.wasm" "$module"
    else
        echo "plugins.sh: there is no plugin '$name'" >&2
        exit 2
    fi
    echo "$module"
done
