//! Keeps `spec.manageChildCrds` in step with the CRDs that a plugin brings for its children.

use anyhow::{Result, ensure};
use oarlock_core::{api::Description, guest::PluginType, model::text};

use super::Draft;
use crate::crd::{self, child::ChildCrds};

/// Lets the host upgrade each of the `crds` that the spec does not list yet, and returns their names. Those that are
/// `left` are listed as not managed.
pub fn grant_child_crds(
    resource: &mut Draft,
    description: &Description,
    crds: &ChildCrds,
    left: &[String],
) -> Result<Vec<String>> {
    for name in left {
        ensure!(
            crds.names().any(|it| it == name),
            "--leave-crd names {name}, and the plugin brings no such CRD; it brings {}",
            match crds.names().next() {
                Some(_) => text::some_of(crds.names()),
                None => "none".into(),
            }
        );
    }
    let mut granted = Vec::new();
    if resource.plugin_type != PluginType::Reconciler {
        return Ok(granted);
    }
    let of_parent = crd::of_parent(description)?.unwrap_or_default();
    let listed = &mut resource.spec.manage_child_crds;
    for name in crds.names() {
        // The parent's CRD is under `spec.parent.manageCrd`.
        if left.iter().any(|it| it == name) || of_parent["metadata"]["name"] == name {
            listed.insert(name.into(), false);
        } else if !listed.contains_key(name) {
            listed.insert(name.into(), true);
            granted.push(name.to_owned());
        }
    }
    Ok(granted)
}

/// Takes from the host the CRDs that the plugin no longer brings. An administrator's `false` stays.
pub fn withdraw_child_crds(resource: &mut Draft, crds: &ChildCrds) {
    let listed = &mut resource.spec.manage_child_crds;
    listed.retain(|name, is_managed| !*is_managed || crds.names().any(|it| it == name));
}
