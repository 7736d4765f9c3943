//! Puppets that bring a CRD, for tests of what `load` and a rollout do with it. Their controller is
//! `widgets`, and each Widget gets a ConfigMap that holds its `spec.value`.

use super::*;

pub const WIDGET_CRD: (&str, &str) = ("CustomResourceDefinition", "widgets.test.example");

/// One version of the Widget CRD, whose spec has these fields. `more` is merged into the spec's schema.
pub fn widget_version(name: &str, fields: Value, more: Value) -> Value {
    let spec = merged(json!({"type": "object", "properties": fields}), more);
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema = json!({"type": "object", "properties": {"spec": spec, "status": status}});
    json!({"name": name, "served": true, "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}})
}

/// The only version of the simplest Widget CRD.
pub fn plain_widget() -> Value {
    widget_version("v1", json!({"value": {"type": "string"}}), json!({}))
}

pub fn widget(name: &str, spec: Value) -> Value {
    object("Widget", &format!("shop/{name}"), json!({"spec": spec}))
}

impl World {
    /// Writes a plugin whose CRD has these versions, and returns its path. The first version is the
    /// plugin's own, and is the one that is stored.
    pub fn widget_plugin(
        &self,
        puppet: &str,
        mut versions: Vec<Value>,
        children: &[&str],
    ) -> String {
        for (index, version) in versions.iter_mut().enumerate() {
            version["storage"] = (index == 0).into();
        }
        let parent = json!({"apiVersion": format!("test.example/{}", text(&versions[0]["name"])), "kind": "Widget"});
        let mut crd = crd("Widget", "Namespaced", true);
        crd["spec"]["versions"] = versions.into();
        let description =
            json!({"name": "widgets", "parent": parent, "crd": crd, "children": rules(children)});
        let module = described(puppet, &description);
        let name = hex::encode(&<sha2::Sha256 as sha2::Digest>::digest(&module)[..4]);
        self.scratch.write(&format!("{name}.wasm"), module)
    }

    /// Writes the config under which each Widget has its ConfigMap, with `more` merged into it.
    pub fn widget_config(&self, more: Value) -> String {
        let config = merged(
            json!({"all": {"children": [config_map("$name", "$value")]}}),
            more,
        );
        self.scratch.write("widgets.json", config.to_string())
    }

    pub fn load_widgets(&self, module: &str, config: Value) -> Ran {
        self.oarlock(&[
            "load",
            module,
            "--yes",
            "--config",
            &self.widget_config(config),
        ])
    }

    pub fn set_rollout(&self, controller: &str, rollout: Value) {
        self.patch(
            "WasmController",
            controller,
            json!({"spec": {"rollout": rollout}}),
        );
    }

    pub fn widget_crd(&self) -> Value {
        self.get(WIDGET_CRD.0, WIDGET_CRD.1)
    }

    /// Whether the controller `widgets` may create this resource in `shop`.
    pub fn widgets_may_create(&self, resource: &str) -> bool {
        let account = "system:serviceaccount:oarlock-system:controller-widgets";
        self.allows(&format!("create {resource} -n shop --as={account}"))
    }
}
