//! Which objects are a parent's.

use std::collections::BTreeMap;

use crate::model::{Grant, Object, ObjectKey, OwnNamespaces, View, marks};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Membership {
    Child,
    /// It belonged to an earlier parent of the same name. It may be reclaimed, and is never pruned.
    Earlier,
}

/// The objects that the plugin is shown as a parent's children.
#[derive(Clone, Debug)]
pub struct Family {
    members: BTreeMap<ObjectKey, (Object, Membership)>,
    /// The parent's namespace, and those among the members.
    pub own_namespaces: OwnNamespaces,
}

impl Family {
    pub fn of(parent: &Object, grant: &Grant, view: &dyn View) -> Self {
        let mut family = Self {
            members: BTreeMap::new(),
            own_namespaces: OwnNamespaces::of(&parent.key),
        };
        let mut claimants = view.claimants(&parent.key);
        // A Namespace that is a member brings what is in it within the grant.
        claimants.sort_by_key(|object| !object.key.kind.is_namespace());
        for object in claimants {
            let granted =
                object.key != parent.key && grant.may_prune(&object.key, &family.own_namespaces);
            let Some(membership) = membership(&object, parent, grant).filter(|_| granted) else {
                continue;
            };
            if object.key.kind.is_namespace() {
                family.own_namespaces.add(&object.key.name);
            }
            family
                .members
                .insert(object.key.clone(), (object, membership));
        }
        family
    }

    /// Counts each member that is still within its grace as waiting. Returns when the first grace ends.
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
                *object = object.during_grace(&grace);
                ends.push(grace.until);
            }
        }
        ends.into_iter().min()
    }

    pub fn get(&self, key: &ObjectKey) -> Option<(&Object, Membership)> {
        self.members
            .get(key)
            .map(|(object, membership)| (object, *membership))
    }

    /// Sorted by key.
    pub fn members(&self) -> impl Iterator<Item = &Object> {
        self.members.values().map(|(object, _)| object)
    }

    /// The members that are this very parent's.
    pub fn children(&self) -> impl Iterator<Item = &Object> {
        self.members
            .values()
            .filter(|(_, membership)| *membership == Membership::Child)
            .map(|(object, _)| object)
    }

    /// The children that go when they are no longer wanted.
    pub fn removable(&self) -> impl Iterator<Item = &Object> {
        self.children().filter(|child| !child.is_retained())
    }
}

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
            (named && parent.key.can_own(&object.key)).then_some(&owner.uid)?
        }
        None => {
            &object
                .marks
                .as_ref()
                .filter(|marks| marks.parent == parent.key)?
                .parent_uid
        }
    };
    Some(if *uid == parent.uid {
        Membership::Child
    } else {
        Membership::Earlier
    })
}
