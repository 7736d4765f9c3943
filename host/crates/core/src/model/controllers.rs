//! A controller's grant: its own spec, its retired rules, and what the other controllers imply.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;

use super::{Grant, GroupKind, Object, ParentScope, Problem};
use crate::api::{ChildRule, Role, WasmController};

/// One of Oarlock's own resources.
pub fn parse_resource<T: DeserializeOwned>(object: &Object) -> Result<T, Problem> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&object.json()))
        .map_err(|error| Problem::stalled("InvalidSpec", error.to_string()))
}

/// What the other controllers mean for one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OtherControllers {
    older_owners: Vec<ParentScope>,
    peers: Vec<String>,
    recursive_kinds: Vec<GroupKind>,
}

impl OtherControllers {
    pub fn of(this: &WasmController, all: &[WasmController]) -> Self {
        let kind = this.spec.parent.group_kind();
        let others = || {
            all.iter().filter(|other| {
                other.name() != this.name() && other.spec.parent.group_kind() == kind
            })
        };
        let both_own = |other: &WasmController| {
            [this, other]
                .iter()
                .all(|it| it.spec.parent.role == Role::Own)
        };
        let age = |it: &WasmController| {
            (
                it.metadata.creation_timestamp.clone(),
                it.metadata.name.clone(),
            )
        };
        let older_owners = others().filter(|other| both_own(other) && age(other) < age(this));

        // The kinds from which some chain of controllers leads to this one's parent kind.
        let mut leading_here = BTreeSet::from([kind.clone()]);
        let leads_on = |it: &&WasmController, known: &BTreeSet<GroupKind>| {
            !known.contains(&it.spec.parent.group_kind())
                && it
                    .spec
                    .children
                    .iter()
                    .any(|rule| known.contains(&rule.group_kind()))
        };
        while let Some(next) = all.iter().find(|it| leads_on(it, &leading_here)) {
            leading_here.insert(next.spec.parent.group_kind());
        }
        Self {
            older_owners: older_owners
                .map(|elder| ParentScope::of(&elder.spec.parent))
                .collect(),
            peers: others()
                .filter(|other| !both_own(other))
                .map(|peer| peer.name().to_owned())
                .collect(),
            recursive_kinds: this
                .spec
                .children
                .iter()
                .map(ChildRule::group_kind)
                .filter(|kind| leading_here.contains(kind))
                .collect(),
        }
    }
}

pub fn grant_of(
    controller: &WasmController,
    other_controllers: &OtherControllers,
    host_namespace: &str,
) -> Grant {
    let spec = &controller.spec;
    let known = controller
        .status
        .iter()
        .flat_map(|status| &status.child_kinds);
    Grant {
        controller: controller.name().into(),
        host_namespace: host_namespace.into(),
        parent: spec.parent.clone(),
        children: spec.children.clone(),
        retired: known
            .filter(|rule| !spec.children.contains(rule))
            .cloned()
            .collect(),
        reads: spec.reads.clone(),
        older_owners: other_controllers.older_owners.clone(),
        peers: other_controllers.peers.clone(),
        recursive_kinds: other_controllers.recursive_kinds.clone(),
    }
}
