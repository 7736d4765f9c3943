#!/usr/bin/env bash
# Gathers the files of a release in target/dist, from what `make image` and `make plugins` have built.
#
# Usage: scripts/dist.sh VERSION IMAGE ARCH...    (the chart and the manifest will name IMAGE:VERSION)
set -euo pipefail
cd "$(dirname "$0")/.."

version=$1
image=$2:$version
arches=("${@:3}")
target=$(realpath "${CARGO_TARGET_DIR:-target}")
dist=$target/dist
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
rm -rf "$dist"
mkdir "$dist"

# archive NAME: packs the staged folder NAME, with the licence and with no times or owners.
archive() {
    cp LICENSE "$stage/$1"
    tar --create --gzip --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner \
        --file "$dist/$1.tar.gz" --directory "$stage" "$1"
}

host() {
    local arch name
    for arch in "${arches[@]}"; do
        name=oarlock-$version-linux-$arch
        install -D "$target/rootfs/$arch/oarlock" "$stage/$name/oarlock"
        ln -s oarlock "$stage/$name/kubectl-oarlock"
        archive "$name"
    done
    cp "$target/oarlock-image.tar" "$dist/oarlock-$version-image.tar"
}

chart_and_manifest() {
    local name_the_image="s|^\( *image:\) \"\?oarlock:.*|\1 \"$image\"|"
    cp -R deploy/chart "$stage/chart"
    sed -i "$name_the_image" "$stage/chart/values.yaml"
    helm package "$stage/chart" --version "$version" --app-version "$version" --destination "$dist" >/dev/null
    sed "$name_the_image" deploy/oarlock.yaml >"$dist/oarlock.yaml"
}

plugins() {
    local examples=oarlock-examples-$version cases name
    cp "$target"/plugins/{helm,gatekeeper,gatekeeper-cel,cel}.wasm "$dist"
    for cases in plugins/*/cases; do
        name=$(basename "$(dirname "$cases")")
        install -D -m 644 "$target/plugins/$name.wasm" "$stage/$examples/$name/$name.wasm"
        cp -R "$cases" "$stage/$examples/$name"
    done
    cp -R plugins/gatekeeper/testdata/rules "$stage/$examples"
    cp -R plugins/cel/testdata/policies "$stage/$examples"
    archive "$examples"
}

# sdk LANGUAGE PATH...
sdk() {
    local name=oarlock-sdk-$1-$version
    mkdir "$stage/$name"
    cp -RL "${@:2}" "$stage/$name"
    archive "$name"
}

sdks() {
    cargo package --package oarlock-sdk --locked --allow-dirty --no-verify --quiet
    cp "$target/package/oarlock-sdk-$version.crate" "$dist"
    sdk go guest-sdk-go/*
    sdk python host/templates/python/common/{oarlock,entry}.py wit
    sdk js host/templates/js/common/{oarlock,bundle.config}.js wit
}

# Prints the name and the folder of each crate and Go module that the release is built from.
dependencies() {
    local module
    cargo metadata --locked --format-version 1 | python3 -c '
import json, os, sys
for crate in json.load(sys.stdin)["packages"]:
    if crate["source"]:
        print(crate["name"] + "-" + crate["version"], os.path.dirname(crate["manifest_path"]))'
    for module in plugins/*/go.mod; do
        CGO_ENABLED=0 GOOS=wasip1 GOARCH=wasm go list -C "$(dirname "$module")" -tags=cel -deps \
            -f '{{with .Module}}{{if .Version}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' ./...
    done
    echo "go $(go env GOROOT)"
}

licenses() {
    local licenses=oarlock-licenses-$version name folder
    dependencies | sort -u | while read -r name folder; do
        find "$folder/" -maxdepth 1 -type f -iregex '.*/\(licen[cs]e\|copying\|notice\)[^/]*' \
            -exec install -D -m 644 -t "$stage/$licenses/$name" {} +
    done
    archive "$licenses"
}

sbom() {
    mkdir "$stage/locks"
    cp --parents Cargo.lock plugins/*/go.{mod,sum} "$stage/locks"
    SYFT_CHECK_FOR_APP_UPDATE=false syft scan "dir:$stage/locks" --quiet \
        --source-name oarlock --source-version "$version" --output "spdx-json=$dist/oarlock-$version.spdx.json"
}

host
chart_and_manifest
plugins
sdks
licenses
sbom
cd "$dist"
sha256sum -- * >"$stage/SHA256SUMS"
mv "$stage/SHA256SUMS" .
ls -l
