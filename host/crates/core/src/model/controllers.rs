//! Builds a controller's [`Grant`] from its spec, its status and the other WasmControllers.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;

use super::{Grant, GroupKind, Object, ParentScope, Problem};
use crate::api::{ChildRule, Role, WasmController};

/// Parses a WasmController or a WasmPolicy. The error names the field that is invalid.
pub fn parse_resource<T: DeserializeOwned>(object: &Object) -> Result<T, Problem> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&object.json()))
        .map_err(|error| Problem::stalled("InvalidSpec", error.to_string()))
}

/// What one controller must know of the others. [`Grant`] explains the first three fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OtherControllers {
    older_owners: Vec<ParentScope>,
    peers: Vec<String>,
    recursive_kinds: Vec<GroupKind>,
    /// The digests of the modules that the other owners of the parent kind run. Two are enough to show
    /// that one of them differs from any given module.
    owners_modules: BTreeSet<Option<String>>,
    /// Another controller that manages the parent kind's CRD.
    pub other_crd_manager: Option<String>,
}

impl OtherControllers {
    /// `all` is every WasmController, and may include `this`.
    pub fn of(this: &WasmController, all: &[WasmController]) -> Self {
        let kind = this.spec.parent.group_kind();
        let owns = |controller: &WasmController| controller.spec.parent.role == Role::Own;
        // The name breaks a tie between controllers that were created in the same second.
        let creation_order = |controller: &WasmController| {
            let metadata = &controller.metadata;
            (metadata.creation_timestamp.clone(), metadata.name.clone())
        };

        let mut older_owners = Vec::new();
        let mut peers = Vec::new();
        let mut owners_modules = BTreeSet::new();
        let mut other_crd_manager = None;
        for other in all {
            if other.name() == this.name() || other.spec.parent.group_kind() != kind {
                continue;
            }
            if owns(other) && owners_modules.len() < 2 {
                owners_modules.insert(current_module(other));
            }
            if other.spec.parent.manages_crd() {
                other_crd_manager = Some(other.name().to_owned());
            }
            let both_own = owns(this) && owns(other);
            if !both_own {
                peers.push(other.name().to_owned());
            } else if creation_order(other) < creation_order(this) {
                older_owners.push(ParentScope::of(&other.spec.parent));
            }
        }

        let ancestors = kinds_leading_to(kind, all);
        let child_kinds = this.spec.children.iter().map(ChildRule::group_kind);
        let recursive_kinds = child_kinds
            .filter(|kind| ancestors.contains(kind))
            .collect();

        Self {
            older_owners,
            peers,
            recursive_kinds,
            owners_modules,
            other_crd_manager,
        }
    }

    /// Whether another owner of the parent kind runs another module than `this` does.
    pub fn run_another_module_than(&self, this: &WasmController) -> bool {
        self.owners_modules
            .iter()
            .any(|it| *it != current_module(this))
    }
}

fn current_module(controller: &WasmController) -> Option<String> {
    Some(controller.status.as_ref()?.current.as_ref()?.sha256.clone())
}

/// `kind` itself, and every kind from which a chain of controllers can create an object of `kind`.
fn kinds_leading_to(kind: GroupKind, all: &[WasmController]) -> BTreeSet<GroupKind> {
    let adds_a_kind = |controller: &WasmController, known: &BTreeSet<GroupKind>| {
        let spec = &controller.spec;
        !known.contains(&spec.parent.group_kind())
            && spec
                .children
                .iter()
                .any(|rule| known.contains(&rule.group_kind()))
    };

    let mut kinds = BTreeSet::from([kind]);
    while let Some(next) = all
        .iter()
        .find(|controller| adds_a_kind(controller, &kinds))
    {
        kinds.insert(next.spec.parent.group_kind());
    }
    kinds
}

/// The grant of a controller. A child rule that its status lists and its spec does not is retired.
pub fn grant_of(
    controller: &WasmController,
    other_controllers: &OtherControllers,
    host_namespace: &str,
) -> Grant {
    let spec = &controller.spec;
    let recorded_rules = controller
        .status
        .iter()
        .flat_map(|status| &status.child_kinds);
    Grant {
        controller: controller.name().into(),
        host_namespace: host_namespace.into(),
        parent: spec.parent.clone(),
        children: spec.children.clone(),
        retired: recorded_rules
            .filter(|rule| !spec.children.contains(rule))
            .cloned()
            .collect(),
        reads: spec.reads.clone(),
        older_owners: other_controllers.older_owners.clone(),
        peers: other_controllers.peers.clone(),
        recursive_kinds: other_controllers.recursive_kinds.clone(),
    }
}
