//! The node ports and cluster IPs that only one Service at a time can hold.
//! The executor needs them when it recreates a Service, or when one child takes a port or an address from another.

use serde_json::Value;

use crate::model::{Object, fields::items};

/// Removes from a Service's manifest the ports and addresses that are allocated to `holder`.
/// Returns whether it removed any.
pub fn remove_held(manifest: &mut Value, holder: &Object) -> bool {
    if !holder.key.kind.is("", "Service") || manifest["kind"] != "Service" {
        return false;
    }

    let holder_spec = holder.value()["spec"].take();
    let node_ports = items(&holder_spec["ports"])
        .map(|port| &port["nodePort"])
        .chain([&holder_spec["healthCheckNodePort"]]);
    let addresses = items(&holder_spec["clusterIPs"]).filter(|address| *address != "None");
    let held: Vec<_> = node_ports
        .chain(addresses)
        .filter(|value| !value.is_null())
        .collect();

    let mut has_removed = false;
    let mut remove_if_held = |object: &mut Value, name: &str| {
        if held.contains(&&object[name]) || items(&object[name]).any(|item| held.contains(&item)) {
            has_removed |= object
                .as_object_mut()
                .and_then(|fields| fields.remove(name))
                .is_some();
        }
    };

    let Some(spec) = manifest.get_mut("spec") else {
        return false;
    };
    for name in ["clusterIP", "clusterIPs", "healthCheckNodePort"] {
        remove_if_held(spec, name);
    }
    let ports = spec.get_mut("ports").and_then(Value::as_array_mut);
    for port in ports.into_iter().flatten() {
        remove_if_held(port, "nodePort");
    }
    has_removed
}
