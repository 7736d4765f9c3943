#!/usr/bin/env bash
# Leaves a local control plane and a host running, with the webapp plugin loaded.
set -euo pipefail
# shellcheck source=scripts/local.sh
source "$(dirname "$0")/local.sh"

oarlock load "$PLUGINS/webapp.wasm" --yes
cat <<TEXT

It is running until you press Ctrl-C. No container runs, but Pods are reported ready. In another shell:

  export KUBECONFIG=$KUBECONFIG
  export PATH=$target/debug:$root/.tools/bin:\$PATH
  kubectl apply -f $root/plugins/webapp/cases/new/input.yaml
  oarlock why webapp/shop
  oarlock ui                 # then open http://127.0.0.1:7700/

The example plugins are in $PLUGINS.
The host's --plugin-dir is $scratch/plugins, and its log is $scratch/host.log.
TEXT
wait
