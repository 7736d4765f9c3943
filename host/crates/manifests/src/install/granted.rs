//! Adds rules to a controller's spec for `oarlock grant`, and takes them back.
//!
//! The rules are also recorded in an annotation. That tells them from the plugin's own, so that no `load` or undo
//! removes them, and so that they can be revoked.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use k8s_openapi::api::rbac::v1::PolicyRule;
use oarlock_core::{
    api::{ChildRule, GROUP, ReadRule},
    model::{Extension, GroupKind, ObjectSet, View, marks},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Access, AccessRequest, Draft, access, request::add_missing};

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// Rules that `oarlock grant` has added. They are stored in an annotation, so every later release must be able to read
/// this format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Granted {
    /// The namespaces for which some of the rules are copies of the plugin's.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    parents_in: BTreeSet<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) children: Vec<ChildRule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) reads: Vec<ReadRule>,
}

impl Granted {
    /// The recorded rules, without those that an administrator has since removed from the spec.
    pub fn of(resource: &Draft) -> Self {
        let recorded = resource.annotation(marks::GRANTED);
        let mut granted: Self = recorded
            .and_then(|it| serde_json::from_str(it).ok())
            .unwrap_or_default();
        granted
            .children
            .retain(|rule| resource.spec.children.contains(rule));
        granted
            .reads
            .retain(|rule| resource.spec.reads.contains(rule));
        granted
    }

    pub fn is_empty(&self) -> bool {
        self.children.is_empty() && self.reads.is_empty()
    }

    /// Adds the extension to the resource, and returns the rules that are new.
    pub fn extend(resource: &mut Draft, extension: &Extension, kinds: &dyn View) -> Result<Self> {
        let is_namespaced = |kind: &GroupKind| kinds.is_namespaced(kind) != Some(false);
        for set in extension.children.iter().chain(&extension.reads) {
            let kind = GroupKind::new(&set.api_version, &set.kind);
            ensure!(
                *kind.group != *GROUP,
                "{set}: {GROUP} kinds are never granted"
            );
            ensure!(
                is_namespaced(&kind) || set.namespace.is_none(),
                "{set}: a {} is in no namespace",
                set.kind
            );
            ensure!(
                !kind.is_namespace() || set.name.is_some() || !extension.children.contains(set),
                "{set}: a Namespace child is granted by name, as in v1/Namespace=monitoring"
            );
        }

        let mut all = Self::of(resource);
        let spec = &mut resource.spec;
        let (children, reads) = extension.rules(&spec.children, &spec.reads);
        let mut added = Self::default();
        // A copy of a cluster-scoped kind's rule for another namespace would add nothing.
        for rule in children {
            let has_effect = rule.namespaces.is_empty() || is_namespaced(&rule.group_kind());
            if has_effect && !spec.children.contains(&rule) {
                spec.children.push(rule.clone());
                added.children.push(rule);
            }
        }
        for rule in reads {
            let has_effect = rule.namespaces.is_empty() || is_namespaced(&rule.group_kind());
            if has_effect && !spec.reads.contains(&rule) {
                spec.reads.push(rule.clone());
                added.reads.push(rule);
            }
        }
        all.parents_in.extend(extension.parents_in.clone());
        add_missing(&mut all.children, &added.children);
        add_missing(&mut all.reads, &added.reads);
        all.record_in(resource);
        Ok(added)
    }

    /// Takes back the recorded rules that the extension names, and returns them. A rule that the plugin has come to
    /// ask for stays in the spec.
    pub fn revoke(resource: &mut Draft, extension: &Extension) -> Self {
        let is_named =
            |sets: Vec<&ObjectSet>, kind: (&str, &str), namespaces: &[String], names: &[String]| {
                extension
                    .parents_in
                    .iter()
                    .any(|it| namespaces == std::slice::from_ref(it))
                    || sets.iter().any(|set| {
                        (&*set.api_version, &*set.kind) == kind
                            && set.namespace.as_slice() == namespaces
                            && set.name.as_slice() == names
                    })
            };
        let mut kept = Self::of(resource);
        let children = kept.children.extract_if(.., |it| {
            let sets = extension.children.iter().collect();
            is_named(sets, (&it.api_version, &it.kind), &it.namespaces, &it.names)
        });
        let reads = kept.reads.extract_if(.., |it| {
            let sets = extension.reads.iter().collect();
            is_named(sets, (&it.api_version, &it.kind), &it.namespaces, &it.names)
        });
        let revoked = Self {
            children: children.collect(),
            reads: reads.collect(),
            ..Self::default()
        };
        kept.parents_in = &kept.parents_in - &extension.parents_in;

        let requested = AccessRequest::last(resource).unwrap_or_default();
        let spec = &mut resource.spec;
        spec.children
            .retain(|it| !revoked.children.contains(it) || requested.children.contains(it));
        spec.reads
            .retain(|it| !revoked.reads.contains(it) || requested.reads.contains(it));
        kept.record_in(resource);
        revoked
    }

    /// Puts the rules back into the `merged` grant of a load. A copy of a plugin's rule
    /// changes or goes with that rule, so that it keeps no access that the plugin has given up.
    pub(super) fn carry_over(resource: &mut Draft, merged: &mut AccessRequest) {
        let mut granted = Self::of(resource);
        add_missing(&mut merged.children, &granted.children);
        add_missing(&mut merged.reads, &granted.reads);

        let (old_children, old_reads) =
            granted.copies(&resource.spec.children, &resource.spec.reads);
        let (children, reads) = granted.copies(&merged.children, &merged.reads);
        replace_copies(
            &mut granted.children,
            &mut merged.children,
            &old_children,
            children,
            ChildRule::group_kind,
        );
        replace_copies(
            &mut granted.reads,
            &mut merged.reads,
            &old_reads,
            reads,
            ReadRule::group_kind,
        );
        granted.record_in(resource);
    }

    /// What `--parents-in` would add to these rules, apart from what it has added already.
    fn copies(
        &self,
        children: &[ChildRule],
        reads: &[ReadRule],
    ) -> (Vec<ChildRule>, Vec<ReadRule>) {
        let is_there =
            |namespaces: &[String]| matches!(namespaces, [only] if self.parents_in.contains(only));
        let mut children = children.to_vec();
        children.retain(|it| !(is_there(&it.namespaces) && self.children.contains(it)));
        let mut reads = reads.to_vec();
        reads.retain(|it| !(is_there(&it.namespaces) && self.reads.contains(it)));
        let extension = Extension {
            parents_in: self.parents_in.clone(),
            ..Extension::default()
        };
        extension.rules(&children, &reads)
    }

    fn record_in(&self, resource: &mut Draft) {
        if !self.is_empty() {
            resource.annotate(marks::GRANTED, json!(self).to_string());
        } else if let Some(annotations) = &mut resource.metadata.annotations {
            annotations.remove(marks::GRANTED);
        }
    }

    /// What the rules allow, in words.
    pub fn access(&self, kinds: &dyn View) -> Vec<Access> {
        let request = AccessRequest {
            children: self.children.clone(),
            reads: self.reads.clone(),
            ..AccessRequest::default()
        };
        let mut all = access(&request, kinds);
        for (rule, right) in self.role_rights() {
            let resources = right.resources.unwrap_or_default().join(" and ");
            all.push(Access {
                access: format!(
                    "{} {resources}, wherever it may write a {}",
                    right.verbs.concat(),
                    rule.kind
                ),
                dangers: vec!["it can hand out rights that it does not have"],
            });
        }
        all
    }

    /// The rules for roles and bindings, each with the right without which the API server refuses a role that allows
    /// more than the controller may do itself.
    pub(super) fn role_rights(&self) -> impl Iterator<Item = (&ChildRule, PolicyRule)> {
        let of_rbac = self
            .children
            .iter()
            .filter(|it| *it.group_kind().group == *RBAC_GROUP);
        of_rbac.filter_map(|rule| {
            let (verb, resources) = match &*rule.kind {
                "Role" => ("escalate", &["roles"][..]),
                "ClusterRole" => ("escalate", &["clusterroles"][..]),
                "RoleBinding" => ("bind", &["clusterroles", "roles"][..]),
                "ClusterRoleBinding" => ("bind", &["clusterroles"][..]),
                _ => return None,
            };
            let right = PolicyRule {
                api_groups: Some(vec![RBAC_GROUP.into()]),
                resources: Some(resources.iter().map(ToString::to_string).collect()),
                verbs: vec![verb.into()],
                ..PolicyRule::default()
            };
            Some((rule, right))
        })
    }
}

/// Replaces the `old` copies among the `recorded` rules, and in the `spec`, by the `new` copies for the same kinds.
fn replace_copies<T: Clone + PartialEq>(
    recorded: &mut Vec<T>,
    spec: &mut Vec<T>,
    old: &[T],
    mut new: Vec<T>,
    kind_of: fn(&T) -> GroupKind,
) {
    let copies = Vec::from_iter(recorded.iter().filter(|it| old.contains(it)).cloned());
    new.retain(|rule| copies.iter().any(|it| kind_of(it) == kind_of(rule)));
    let stays = |rule: &T| !copies.contains(rule) || new.contains(rule);
    recorded.retain(stays);
    spec.retain(stays);
    for rule in new {
        if !spec.contains(&rule) {
            spec.push(rule.clone());
            recorded.push(rule);
        }
    }
}

#[cfg(test)]
mod tests {
    use oarlock_core::{api::Adoption, model::Snapshot};

    use super::*;
    use crate::install::{
        Dropped,
        request::tests::{draft, kinds, request},
    };

    #[test]
    fn a_granted_rule_outlasts_a_version_that_asks_for_it_too_and_goes_when_it_is_revoked() {
        let load = |resource: &mut Draft, asked: &[&str]| {
            request(asked).merge_into(resource, Dropped::Kept).unwrap();
            request(asked).narrow(resource).unwrap();
        };
        let extension = Extension {
            children: ["v1/Extra".parse().unwrap()].into(),
            ..Extension::default()
        };
        let mut resource = draft(json!({}));
        load(&mut resource, &["A"]);
        Granted::extend(&mut resource, &extension, &Snapshot::default()).unwrap();
        load(&mut resource, &["A", "Extra"]);
        load(&mut resource, &["B"]);
        assert_eq!(kinds(&resource), ["B", "Extra"]);

        assert!(!Granted::revoke(&mut resource, &extension).is_empty());
        assert_eq!(kinds(&resource), ["B"]);
        assert_eq!(resource.annotation(marks::GRANTED), None);
    }

    #[test]
    fn the_copies_for_a_protected_namespace_lose_what_the_plugin_gives_up() {
        let load = |resource: &mut Draft, asked: AccessRequest| {
            asked.merge_into(resource, Dropped::Kept).unwrap();
            asked.narrow(resource).unwrap();
        };
        let mut taking_over = request(&["A", "B"]);
        taking_over.children[0].adoption = Adoption::Uncontrolled;
        let extension = Extension {
            parents_in: ["kube-system".into()].into(),
            ..Extension::default()
        };
        let mut resource = draft(json!({}));
        load(&mut resource, taking_over);
        Granted::extend(&mut resource, &extension, &Snapshot::default()).unwrap();
        load(&mut resource, request(&["A"]));

        let mut expected = request(&["A", "A"]).children;
        expected[1].namespaces = vec!["kube-system".into()];
        assert_eq!(resource.spec.children, expected);
        assert_eq!(Granted::of(&resource).children, expected[1..]);
    }
}
