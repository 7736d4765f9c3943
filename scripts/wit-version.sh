#!/usr/bin/env bash
# Changes the version of the package oarlock:plugin wherever it is spelt.
#
# Usage: scripts/wit-version.sh MAJOR.MINOR.PATCH
set -euo pipefail
cd "$(dirname "$0")/.."

new=${1:-}
[[ $new =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] || { echo "usage: scripts/wit-version.sh MAJOR.MINOR.PATCH" >&2; exit 2; }
old=$(sed -n 's/^package oarlock:plugin@\(.*\);$/\1/p' wit/world.wit)
spelt="\(oarlock:plugin[a-z/-]*@\|newer than this host's \)${old//./\\.}"

git grep -lz "$spelt" | xargs -0 sed -i "s#$spelt#\1$new#g"
sed -i "s/Version::new(${old//./, })/Version::new(${new//./, })/" host/crates/sandbox/src/bindings.rs
