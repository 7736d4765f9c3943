#!/bin/sh
# For a plugin.py that also defines `finalize`, the world is finalizing-plugin.
# With `convert` it is converting-plugin, and with both finalizing-converting-plugin.
set -eu
cd "$(dirname "$0")"
componentize-py --wit-path wit --world @world@ --world-module wit_world componentize entry --output @name@.wasm
