//! Controllers, policies and parents of `puppet`, the plugin that plays a script.

use super::*;

/// The puppet with this description, and with its reconciler under a name that means nothing to the host. So `load`
/// takes it for a policy.
pub fn described_policy(description: &Value) -> Vec<u8> {
    let mut module = described("puppet", description);
    let [old, new] = [b"plugin/reconciler@", b"plugin/unexported@"];
    while let Some(start) = module.windows(old.len()).position(|it| it == old) {
        module[start..start + old.len()].copy_from_slice(new);
    }
    module
}

/// A child in a puppet's script.
pub fn child(kind: &str, name: &str, fields: Value) -> Value {
    json!({"manifest": object(kind, name, fields)})
}

pub fn config_map(name: &str, value: &str) -> Value {
    child("ConfigMap", name, json!({"data": {"key": value}}))
}

/// A claim in a puppet's script. It counts as ready though no volume is bound.
pub fn claim(name: &str, size: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    with_option(
        child("PersistentVolumeClaim", name, json!({"spec": spec})),
        "ready",
    )
}

/// A child of a puppet's script with an option, such as `recreate`, turned on.
pub fn with_option(child: Value, option: &str) -> Value {
    merged(child, json!({option: true}))
}

/// A script that passes a rehearsal, and stalls its parent in a cluster. It has these children, and one more.
pub fn stalling_unforeseen(children: &[Value]) -> Value {
    let children = [children, &[config_map("$name-stalls", "")]].concat();
    json!({"children": children, "stallOnReal": "$name-stalls"})
}

/// The part of a controller's spec that picks the puppet with a finalizer, and `more`.
pub fn finalizing(more: Value) -> Value {
    merged(
        json!({"plugin": {"file": {"path": "puppet-finalizing.wasm"}}}),
        more,
    )
}

pub fn service(name: &str, spec: Value) -> Value {
    child("Service", name, json!({"spec": spec}))
}

impl World {
    /// Applies a WasmController or a WasmPolicy, after the RBAC that `load` would make for it. If the resource names
    /// a service account, the test gives that account its rights.
    fn apply_with_rights(&self, resource: Value) {
        if resource["spec"]["serviceAccountName"].is_null() {
            self.allow_as_load_does(&resource);
        }
        self.apply(resource);
    }

    /// Applies a WasmController for Puppets and their ConfigMaps. `spec` overrides those defaults.
    pub fn declare(&self, name: &str, spec: Value) {
        let base = json!({"plugin": {"file": {"path": "puppet.wasm"}}, "parent": rule("Puppet"), "children": [rule("ConfigMap")]});
        self.apply_with_rights(object(
            "WasmController",
            name,
            json!({"spec": merged(base, spec)}),
        ));
    }

    /// Declares the controller `puppet`, and waits until it serves.
    #[track_caller]
    pub fn controller(&self, spec: Value) {
        self.declare("puppet", spec);
        self.ready("WasmController", "puppet");
    }

    /// Applies a WasmPolicy that runs this puppet script on ConfigMaps. `spec` overrides that.
    pub fn policy(&self, name: &str, script: Value, spec: Value) {
        let base = json!({"plugin": {"file": {"path": "puppet.wasm"}}, "config": script, "match": {"rules": [{"apiGroups": [""], "resources": ["configmaps"]}]}});
        self.apply_with_rights(object(
            "WasmPolicy",
            name,
            json!({"spec": merged(base, spec)}),
        ));
    }

    /// Sets the script of a Puppet in `shop`.
    pub fn script(&self, name: &str, script: Value) -> Value {
        let mut parent = object("Puppet", &format!("shop/{name}"), json!({}));
        parent["spec"] = script;
        self.apply(parent)
    }

    /// Sets a Puppet's script and waits until the Puppet is ready.
    #[track_caller]
    pub fn plays(&self, name: &str, script: Value) -> Value {
        self.script(name, script);
        self.ready("Puppet", &format!("shop/{name}"))
    }

    /// Sets a Puppet's script and waits until it fails as [`Self::unready`] describes.
    #[track_caller]
    pub fn fails(&self, name: &str, script: Value, reason: &str, words: &str) -> Value {
        self.script(name, script);
        self.unready("Puppet", &format!("shop/{name}"), reason, words)
    }

    /// Waits until a ConfigMap's `key` has this value.
    #[track_caller]
    pub fn holds(&self, name: &str, value: &str) -> Value {
        self.wait("ConfigMap", name, |map| map["data"]["key"] == value)
    }

    /// Edits an unused field of this Puppet and waits until the host has reconciled the edit. By
    /// then the host has handled all earlier events for the Puppet too.
    #[track_caller]
    pub fn reconciled_again(&self, name: &str) -> Value {
        let name = format!("shop/{name}");
        let generation = self.get("Puppet", &name)["metadata"]["generation"].clone();
        let edited = self.patch("Puppet", &name, json!({"spec": {"unused": generation}}));
        self.wait("Puppet", &name, |it| {
            it["status"]["observedGeneration"] == edited["metadata"]["generation"]
        })
    }

    /// Adds 510 Puppets, which is more than one page of a list, and returns a proxy that holds back
    /// every page but the first. They are paused, so that a test ends before the request for the
    /// next page times out.
    pub fn stall_the_list_of_parents(&self) -> Proxy {
        let paused = json!({"metadata": {"annotations": {"oarlock.dev/paused": "true"}}});
        let parent = |index| object("Puppet", &format!("shop/p{index}"), paused.clone());
        self.apply_all((0..510).map(parent));
        let proxy = Proxy::start(self, "host");
        proxy.hold_pages(true);
        proxy
    }
}
