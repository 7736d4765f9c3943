#!/usr/bin/env bash
# Runs a `go` command in the Go SDK and in each Go plugin.
#
# Usage: scripts/go.sh test ./...
set -euo pipefail
cd "$(dirname "$0")/.."

for module in guest-sdk-go/go.mod host/testkit/{go-probe,conformance/go}/go.mod plugins/*/go.mod; do
    go -C "$(dirname "$module")" "$@"
done
GOFLAGS="${GOFLAGS:-} -tags=cel" go -C plugins/gatekeeper "$@"
