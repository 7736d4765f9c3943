#!/usr/bin/env bash
# Shows the main job on a local control plane, and checks each step.
set -euo pipefail
# shellcheck source=scripts/local.sh
source "$(dirname "$0")/local.sh"
cd "$scratch"
cp "$PLUGINS/webapp.wasm" "$root/plugins/webapp/cases/new/input.yaml" .

step() { printf '\n== %s\n' "$1"; }
show() {
    echo "\$ $*"
    "$@"
}
# refused COMMAND...: shows a command that must end in a negative result.
refused() { if show "$@"; then exit 1; else [ $? = 1 ]; fi; }
# is KIND PATH VALUE
is() { [ "$(kubectl get "$1" shop -o "jsonpath={$2}")" = "$3" ]; }
is_gone() { [ -z "$(kubectl get deployment,service,configmap -l oarlock.dev/controller -o name)" ]; }

# rebuild VERSION EDIT: builds next.wasm from the plugin's source with one sed edit.
rebuild() {
    echo "(building version $1)"
    mkdir -p next/src
    sed "$2" "$root/plugins/webapp/src/lib.rs" >next/src/lib.rs
    if cmp --silent "$root/plugins/webapp/src/lib.rs" next/src/lib.rs; then
        echo "The edit $2 matches nothing in the plugin's source." >&2
        exit 1
    fi
    cp "$root/Cargo.lock" next/
    {
        sed "s/^name = .*/name = \"webapp-next\"/; s/^version.*/version = \"$1\"/" "$root/plugins/webapp/Cargo.toml"
        sed "/members = /d; /^\[profile.dev.package/,/^$/d; s|\"guest-sdk\"|\"$root/guest-sdk\"|" "$root/Cargo.toml"
    } >next/Cargo.toml
    cargo build --quiet --manifest-path next/Cargo.toml --target-dir "$target" --profile plugin --target wasm32-unknown-unknown
    cp "$PLUGINS/webapp_next.wasm" next.wasm
}

step "Load a plugin"
show oarlock load webapp.wasm --yes

step "Create a parent"
show kubectl apply -f input.yaml
show kubectl wait --for=condition=Ready webapp/shop --timeout=2m
show kubectl get webapp,deployment,service,configmap shop

step "Drift is repaired"
show kubectl scale deployment/shop --replicas=7
eventually is deployment .spec.replicas 2
show kubectl get deployment shop

step "Change the spec"
show kubectl patch webapp shop --type=merge -p '{"spec":{"replicas":3}}'
eventually is webapp .status.readyReplicas 3
show oarlock why webapp/shop

step "Swap the logic: edit the plugin's source, build it, preview it, load it"
rebuild 1.1.0 's/"name": "app",/"name": "app", "imagePullPolicy": "Always",/'
refused oarlock diff webapp next.wasm
show oarlock load next.wasm --name webapp
is deployment '.spec.template.spec.containers[0].imagePullPolicy' Always

step "A bad revision is held: this one forgets the Service"
rebuild 1.2.0 's/response.add(service);/drop(service);/'
refused oarlock load next.wasm --name webapp
show kubectl get wasmcontrollers
is service .spec.ports[0].port 80
show oarlock rollout undo webapp

step "Delete the parent, and its children go with it"
show kubectl delete webapp shop
eventually is_gone
show kubectl get deployment,service,configmap -l oarlock.dev/controller

printf '\nEvery step did what it should.\n'
