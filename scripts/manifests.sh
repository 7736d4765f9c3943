#!/usr/bin/env bash
# Writes what is derived in DEPLOY (the folder deploy/): the chart's CRDs from the host, and the
# plain manifest from the chart. Also writes the generated pages of docs/reference/, beside DEPLOY.
#
# Usage: scripts/manifests.sh OARLOCK DEPLOY
set -euo pipefail
oarlock=$1 deploy=$2

"$oarlock" crds >"$deploy/chart/crds/oarlock.yaml"
{
    cat <<'YAML'
# Made from the chart by `make manifests`.
apiVersion: v1
kind: Namespace
metadata:
  name: oarlock-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
YAML
    helm template oarlock "$deploy/chart" --namespace oarlock-system --include-crds --kube-version 1.34.0 |
        grep -v -e '^# Source: ' -e '^$'
} >"$deploy/oarlock.yaml"

"$(dirname "$0")/reference.py" "$oarlock" "$deploy/../docs/reference"
