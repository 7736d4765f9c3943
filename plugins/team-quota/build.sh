#!/bin/sh
set -eu
cd "$(dirname "$0")"
# componentize-py does not follow the links to the helper, so it gets a copy.
sources=$(mktemp -d)
trap 'rm -rf "$sources"' EXIT
cp -L ./*.py "$sources"
componentize-py --wit-path wit --world reconcile-plugin --world-module wit_world \
    componentize entry --python-path "$sources" --output team-quota.wasm
