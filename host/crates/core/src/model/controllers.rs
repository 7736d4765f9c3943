//! Builds a controller's [`Grant`] from its spec, its status and the other WasmControllers.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Grant, GroupKind, ParentScope};
use crate::api::{ChildRule, Role, WasmController};

/// The parts of a WasmController that affect other controllers. A host compares every pair of
/// controllers, so these are extracted once for each.
#[derive(Clone)]
pub struct ControllerSummary {
    /// The name breaks a tie between controllers that were created in the same second.
    creation_order: (Option<Time>, String),
    parent_kind: GroupKind,
    child_kinds: Vec<GroupKind>,
    owns: bool,
    manages_crd: bool,
    scope: Arc<ParentScope>,
    module: Option<String>,
}

impl ControllerSummary {
    pub fn of(controller: &WasmController) -> Self {
        let spec = &controller.spec;
        let created = controller.metadata.creation_timestamp.clone();
        Self {
            creation_order: (created, controller.name().into()),
            parent_kind: spec.parent.group_kind(),
            child_kinds: spec.children.iter().map(ChildRule::group_kind).collect(),
            owns: spec.parent.role == Role::Own,
            manages_crd: spec.parent.manages_crd(),
            scope: Arc::new(ParentScope::of(&spec.parent)),
            module: current_module(controller),
        }
    }

    fn name(&self) -> &str {
        &self.creation_order.1
    }
}

/// What one controller must know of the others. [`Grant`] explains the first three fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OtherControllers {
    older_owners: Vec<Arc<ParentScope>>,
    peers: Vec<String>,
    recursive_kinds: Vec<GroupKind>,
    /// The digests of the modules that the other owners of the parent kind run. At most two are kept: if there are
    /// two, at least one differs from this controller's, which is all that [`Self::run_another_module_than`] asks.
    owners_modules: BTreeSet<Option<String>>,
    /// Another controller that manages the parent kind's CRD.
    pub other_crd_manager: Option<String>,
}

impl OtherControllers {
    /// `all` is every WasmController, and may include `this`.
    pub fn of(this: &WasmController, all: &[WasmController]) -> Self {
        let all: Vec<_> = all.iter().map(ControllerSummary::of).collect();
        Self::among(&ControllerSummary::of(this), &Vec::from_iter(&all))
    }

    /// Like [`Self::of`], for a caller that already has the summaries.
    pub fn among(this: &ControllerSummary, all: &[&ControllerSummary]) -> Self {
        let mut older_owners = Vec::new();
        let mut peers = Vec::new();
        let mut owners_modules = BTreeSet::new();
        let mut other_crd_manager = None;
        for other in all {
            if other.parent_kind != this.parent_kind || other.name() == this.name() {
                continue;
            }
            if other.owns && owners_modules.len() < 2 {
                owners_modules.insert(other.module.clone());
            }
            if other.manages_crd {
                other_crd_manager = Some(other.name());
            }
            let both_own = this.owns && other.owns;
            if !both_own {
                peers.push(other.name().to_owned());
            } else if other.creation_order < this.creation_order {
                older_owners.push(other.scope.clone());
            }
        }

        let ancestors = kinds_leading_to(&this.parent_kind, all);
        let mut recursive_kinds = this.child_kinds.clone();
        recursive_kinds.retain(|kind| ancestors.contains(&kind));

        Self {
            older_owners,
            peers,
            recursive_kinds,
            owners_modules,
            other_crd_manager: other_crd_manager.map(Into::into),
        }
    }

    /// Whether another owner of the parent kind runs a different module from `this`.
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
fn kinds_leading_to<'a>(kind: &'a GroupKind, all: &[&'a ControllerSummary]) -> Vec<&'a GroupKind> {
    let adds_a_kind = |controller: &ControllerSummary, known: &[&GroupKind]| {
        let mut child_kinds = controller.child_kinds.iter();
        !known.contains(&&controller.parent_kind) && child_kinds.any(|kind| known.contains(&kind))
    };

    let mut kinds = vec![kind];
    while let Some(next) = all.iter().find(|it| adds_a_kind(it, &kinds)) {
        kinds.push(&next.parent_kind);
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
    let counts = controller
        .status
        .as_ref()
        .map(|it| (it.externals, it.patches));
    let (externals, patches) = counts.unwrap_or_default();
    let retired_records = [
        (spec.endpoints.is_empty() && externals > Some(0)).then(GroupKind::of_externals),
        (spec.patches.is_empty() && patches > Some(0)).then(GroupKind::of_patches),
    ];
    Grant {
        controller: controller.name().into(),
        is_of_policy: false,
        is_extensible: true,
        host_namespace: host_namespace.into(),
        parent: spec.parent.clone(),
        children: spec.children.clone(),
        retired: recorded_rules
            .filter(|rule| !spec.children.contains(rule))
            .cloned()
            .collect(),
        reads: spec.reads.clone(),
        endpoints: spec.endpoints.clone(),
        patches: spec.patches.clone(),
        retired_records: retired_records.into_iter().flatten().collect(),
        take_over: spec.take_over.clone(),
        older_owners: other_controllers.older_owners.clone(),
        peers: other_controllers.peers.clone(),
        recursive_kinds: other_controllers.recursive_kinds.clone(),
    }
}
