# shellcheck shell=bash
# Sourced by the scripts that need a local control plane with a host. Both end when the script does.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
scratch=$(mktemp -d)
export PATH=$target/debug:$PATH KUBECONFIG=$scratch/kubeconfig KUBECACHEDIR=$scratch/kubectl
export OARLOCK_CACHE_DIR=$target/test-cache PLUGINS=$target/wasm32-unknown-unknown/plugin

started=()
finish() {
    kill "${started[@]}" 2>/dev/null || true
    wait
    rm -rf "$scratch"
}
trap finish EXIT
trap 'exit 130' INT TERM

# eventually COMMAND...: tries for up to two minutes, quietly.
eventually() {
    local deadline=$((SECONDS + 120))
    until "$@" >"$scratch/last" 2>&1; do
        if ((SECONDS > deadline)); then
            echo "This never succeeded: $*" >&2
            cat "$scratch/last" >&2
            exit 1
        fi
        sleep 0.2
    done
}

echo "Starting etcd, kube-apiserver, kube-controller-manager and the Oarlock host on loopback"
oarlock-testkit "$KUBECONFIG" &
started+=($!)
eventually test -e "$KUBECONFIG"
mkdir "$scratch/plugins"
# The port is below the range from which the kernel picks its own.
webhook=127.0.0.1:$((10000 + RANDOM % 10000))
oarlock run --plugin-dir "$scratch/plugins" --webhook-listen "$webhook" --webhook-url "https://$webhook" 2>"$scratch/host.log" &
started+=($!)
