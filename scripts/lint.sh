#!/usr/bin/env bash
# The linters and type checkers of every language in the project.
set -euxo pipefail
cd "$(dirname "$0")/.."

cargo fmt --all --check
cargo clippy --workspace --all-targets --locked -- --deny warnings
cargo clippy --workspace --exclude oarlock --exclude 'oarlock-*' --target wasm32-unknown-unknown --locked -- --deny warnings
RUSTDOCFLAGS="--deny warnings" cargo doc --no-deps --package oarlock-sdk --locked
shellcheck --external-sources .ci/run scripts/*.sh host/bench/*.sh host/testkit/{conformance,node}/*.sh host/templates/python/common/*.sh plugins/*/*.sh plugins/*/src/*.sh
actionlint .github/workflows/*.yaml

ruff check .
ruff format --check .
mypy scripts/*.py host/testkit/node/*.py plugins/team-quota/*.py
for role in reconciler policy; do
    MYPYPATH=host/templates/python/common mypy "host/templates/python/$role/plugin.py"
done
mypy host/templates/python/common/oarlock_*.py
MYPYPATH=host/templates/python/common mypy host/testkit/conformance/python/plugin.py

npm ci --silent --prefix scripts/js
scripts/js/node_modules/.bin/eslint --config scripts/js/eslint.config.js .
scripts/js/node_modules/.bin/tsc --project scripts/js
scripts/js/node_modules/.bin/tsc --project host/testkit/conformance/js
scripts/js/node_modules/.bin/tsc --project host/src/cli/commands/ui

test -z "$(gofmt -l guest-sdk-go plugins host)"
scripts/go.sh vet ./...
CGO_ENABLED=0 GOOS=wasip1 GOARCH=wasm go -C guest-sdk-go vet ./...
# A template has no go.mod of its own yet, so it is checked within the SDK's module.
for role in reconciler policy; do
    go -C guest-sdk-go vet "$PWD/host/templates/go/$role/"*.go
done
go -C host/bench/go vet ./...
