#!/bin/sh
set -eu
cd "$(dirname "$0")"
componentize-py --wit-path wit --world reconcile-plugin --world-module wit_world componentize entry --output team-quota.wasm
