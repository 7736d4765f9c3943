//! Decides which observed objects belong to a parent.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use crate::model::{
    Grant, GroupKind, Health, Object, ObjectKey, OwnNamespaces, View, fields::items, marks,
};

/// How an observed object belongs to a parent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Membership {
    Child,
    /// The object belonged to an earlier parent of the same name. It may be reclaimed, and is never
    /// pruned.
    Earlier,
}

/// The objects that the plugin is shown as a parent's children.
#[derive(Clone, Debug)]
pub struct Family {
    members: BTreeMap<ObjectKey, (Object, Membership)>,
    /// The Namespaces, CRDs and PersistentVolumes whose deletion would destroy a retained member.
    containers: HashSet<ObjectKey>,
    /// The parent's namespace, and every Namespace that is a member.
    pub own_namespaces: OwnNamespaces,
}

impl Family {
    pub fn of(parent: &Object, grant: &Grant, view: &dyn View) -> Self {
        let mut family = Self {
            members: BTreeMap::new(),
            containers: HashSet::new(),
            own_namespaces: OwnNamespaces::of(&parent.key),
        };
        let mut claimants = view.claimants(&parent.key);
        // Visit Namespaces first, because one that is a member brings its contents within the
        // grant.
        claimants.sort_by_key(|object| !object.key.kind.is_namespace());
        for object in claimants {
            let granted =
                object.key != parent.key && grant.may_prune(&object.key, &family.own_namespaces);
            if !granted {
                continue;
            }
            let Some(membership) = membership(&object, parent, grant) else {
                continue;
            };
            if object.key.kind.is_namespace() {
                family.own_namespaces.add(&object.key.name);
            }
            family
                .members
                .insert(object.key.clone(), (object, membership));
        }
        if family
            .members()
            .any(|member| is_container(&member.key.kind))
        {
            let retained = family.members().filter(|member| member.is_retained());
            let containers = retained.flat_map(|it| containers_of(&it.key, &it.value(), view));
            family.containers = containers.collect();
        }
        family
    }

    /// Counts each member whose grace period has not ended as waiting, whatever its health. Returns
    /// when the first of those periods ends.
    pub fn allow_grace(
        &mut self,
        view: &dyn View,
        now: jiff::Timestamp,
    ) -> Option<jiff::Timestamp> {
        let mut ends = Vec::new();
        for (object, _) in self.members.values_mut() {
            let Some(grace) = object.grace.clone().filter(|grace| grace.until > now) else {
                continue;
            };
            if object.key.kind.is_built_in() || view.has_status(&object.key.kind) {
                *object = object.with_health(Health::Waiting(grace.cause));
                ends.push(grace.until);
            }
        }
        ends.into_iter().min()
    }

    /// Replaces the health of each member that `by_pods` lists with the health that its Pods show.
    pub fn take_health(&mut self, by_pods: &HashMap<ObjectKey, Health>) {
        for (key, health) in by_pods {
            if let Some((object, _)) = self.members.get_mut(key) {
                *object = object.with_health(health.clone());
            }
        }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<(&Object, Membership)> {
        self.members
            .get(key)
            .map(|(object, membership)| (object, *membership))
    }

    /// All members, sorted by key.
    pub fn members(&self) -> impl Iterator<Item = &Object> {
        self.members.values().map(|(object, _)| object)
    }

    /// The members that belong to this parent, and not to an earlier one of the same name.
    pub fn children(&self) -> impl Iterator<Item = &Object> {
        self.members
            .values()
            .filter(|(_, membership)| *membership == Membership::Child)
            .map(|(object, _)| object)
    }

    /// The children that are deleted when they are no longer wanted. That excludes the retained children, and any
    /// child whose deletion would destroy a retained one.
    pub fn removable(&self) -> impl Iterator<Item = &Object> {
        let is_kept = |child: &Object| child.is_retained() || self.containers.contains(&child.key);
        self.children().filter(move |child| !is_kept(child))
    }
}

/// Whether deleting an object of this kind takes other objects, or their data, with it.
pub(super) fn is_container(kind: &GroupKind) -> bool {
    kind.is_namespace() || kind.is_crd() || kind.is_volume()
}

/// The keys of the objects that this one cannot outlive: its Namespace, its CRD and, for a PersistentVolumeClaim, its
/// volume. A key that does not apply is returned too, and matches no object.
pub(super) fn containers_of(key: &ObjectKey, content: &Value, view: &dyn View) -> Vec<ObjectKey> {
    let of =
        |api_version, kind, name: &str| ObjectKey::new(GroupKind::new(api_version, kind), "", name);
    let crd_name = format!("{}.{}", view.plural(&key.kind), key.kind.group);
    let volume = content["spec"]["volumeName"]
        .as_str()
        .filter(|_| key.kind.is_volume_claim());
    vec![
        ObjectKey::of_namespace(&key.namespace),
        of(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            &crd_name,
        ),
        of("v1", "PersistentVolume", volume.unwrap_or_default()),
    ]
}

/// The keys of the PersistentVolumeClaims that a Pod, or the Pods of a workload, mount. A deletion in the foreground
/// waits for such a claim, and the claim waits for those Pods.
pub(super) fn claims_of(key: &ObjectKey, content: &Value) -> Vec<ObjectKey> {
    let pod = match key.kind.is_pod() {
        true => content,
        false => &content["spec"]["template"],
    };
    let kind = GroupKind::new("v1", "PersistentVolumeClaim");
    items(&pod["spec"]["volumes"])
        .filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
        .map(|name| ObjectKey::new(kind.clone(), &key.namespace, name))
        .collect()
}

/// How the object belongs to the parent, if it does. A controller ownerReference decides. The marks
/// count only if there is none.
fn membership(object: &Object, parent: &Object, grant: &Grant) -> Option<Membership> {
    let controller = object.label(marks::CONTROLLER);
    if controller.is_some_and(|name| grant.peers.iter().any(|peer| peer == name)) {
        return None;
    }
    // A decorated kind has a controller of its own, whose children name the same owner.
    if grant.decorates() && object.marks.is_none() && controller != Some(&grant.controller) {
        return None;
    }

    let uid = match &object.owner {
        Some(owner) => {
            let named = owner.kind == parent.key.kind && *owner.name == *parent.key.name;
            if !named || !parent.key.can_own(&object.key) {
                return None;
            }
            &owner.uid
        }
        None => {
            let marks = object.marks.as_ref()?;
            if marks.parent != parent.key {
                return None;
            }
            &marks.parent_uid
        }
    };
    Some(if *uid == parent.uid {
        Membership::Child
    } else {
        Membership::Earlier
    })
}
