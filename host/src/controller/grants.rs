//! A controller's grant: its own spec, its retired rules, and what the other controllers imply.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;

use crate::{
    api::{ChildRule, Role, WasmController},
    cluster::{Cache, Caches, Loading},
    model::{Grant, GroupKind, Object, ParentScope, Problem},
    plan::Family,
};

/// One of Oarlock's own resources.
pub fn parse<T: DeserializeOwned>(object: &Object) -> Result<T, Problem> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&object.json()))
        .map_err(|error| Problem::stalled("InvalidSpec", error.to_string()))
}

/// What the other controllers mean for one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kin {
    elders: Vec<ParentScope>,
    peers: Vec<String>,
    breeding: Vec<GroupKind>,
}

impl Kin {
    pub fn of(this: &WasmController, all: &[WasmController]) -> Self {
        let kind = this.spec.parent.group_kind();
        let others = || {
            all.iter().filter(|other| other.name() != this.name() && other.spec.parent.group_kind() == kind)
        };
        let both_own =
            |other: &WasmController| [this, other].iter().all(|it| it.spec.parent.role == Role::Own);
        let age = |it: &WasmController| (it.metadata.creation_timestamp.clone(), it.metadata.name.clone());
        let elders = others().filter(|other| both_own(other) && age(other) < age(this));

        // The kinds from which some chain of controllers leads to this one's parent kind.
        let mut leading_here = BTreeSet::from([kind.clone()]);
        let leads_on = |it: &&WasmController, known: &BTreeSet<GroupKind>| {
            !known.contains(&it.spec.parent.group_kind())
                && it.spec.children.iter().any(|rule| known.contains(&rule.group_kind()))
        };
        while let Some(next) = all.iter().find(|it| leads_on(it, &leading_here)) {
            leading_here.insert(next.spec.parent.group_kind());
        }
        Self {
            elders: elders.map(|elder| ParentScope::of(&elder.spec.parent)).collect(),
            peers: others().filter(|other| !both_own(other)).map(|peer| peer.name().to_owned()).collect(),
            breeding: this
                .spec
                .children
                .iter()
                .map(ChildRule::group_kind)
                .filter(|kind| leading_here.contains(kind))
                .collect(),
        }
    }
}

pub fn grant_of(controller: &WasmController, kin: &Kin, host_namespace: &str) -> Grant {
    let spec = &controller.spec;
    let known = controller.status.iter().flat_map(|status| &status.child_kinds);
    Grant {
        controller: controller.name().into(),
        host_namespace: host_namespace.into(),
        parent: spec.parent.clone(),
        children: spec.children.clone(),
        retired: known.filter(|rule| !spec.children.contains(rule)).cloned().collect(),
        reads: spec.reads.clone(),
        elders: kin.elders.clone(),
        peers: kin.peers.clone(),
        breeding: kin.breeding.clone(),
    }
}

/// Whether some parent may still have a child that only this retired rule lets the host prune.
pub(super) fn is_in_use(rule: &ChildRule, grant: &Grant, caches: &Caches, parents: &Cache) -> bool {
    let Some(cache) = caches.children(&rule.group_kind()) else { return false };
    if !matches!(cache.loading(), Loading::Done | Loading::NotServed) || parents.loading() != Loading::Done {
        return true;
    }
    let Some((kind, namespaced)) = &cache.scope.parent else { return false };
    cache.all().iter().any(|child| {
        let Some(parent) = child.claimed_parent(kind, *namespaced).and_then(|key| parents.get(&key)) else {
            return false;
        };
        let family = Family::of(&parent, grant, caches);
        family.removable().any(|member| member.key == child.key) && !grant.may_write(&child.key, &family.home)
    })
}
