//! What a controller may touch. A plugin asks; only this grants.

use std::{collections::BTreeSet, sync::Arc};

use wildmatch::WildMatch;

use super::{GroupKind, Object, ObjectKey, Selector};
use crate::api::{Adoption, ChildRule, ParentSpec, ReadRule, Role};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grant {
    pub controller: String,
    pub host_namespace: String,
    pub parent: ParentSpec,
    pub children: Vec<ChildRule>,
    /// Rules that have left the grant. Their children are still pruned, and never written.
    pub retired: Vec<ChildRule>,
    pub reads: Vec<ReadRule>,
    /// Older owning controllers of the same kind, whose parents are not this one's.
    pub older_owners: Vec<ParentScope>,
    /// Other controllers that may serve the same parent at once, and whose children are theirs.
    pub peers: Vec<String>,
    /// Child kinds that are parents themselves, and whose descendants can be of the parent's kind.
    pub recursive_kinds: Vec<GroupKind>,
}

/// The parents that a controller selects.
#[derive(Clone, Debug, PartialEq)]
pub struct ParentScope {
    namespaces: Vec<String>,
    selector: Selector,
}

impl ParentScope {
    pub fn of(spec: &ParentSpec) -> Self {
        Self {
            namespaces: spec.watch_namespaces.clone(),
            selector: (&spec.selector).into(),
        }
    }

    pub fn selects(&self, parent: &Object) -> bool {
        let namespace = &*parent.key.namespace;
        let watched = self.namespaces.is_empty()
            || namespace.is_empty()
            || self.namespaces.iter().any(|n| n == namespace);
        watched && parent.matches(&self.selector)
    }
}

/// The namespaces that "." stands for, for one parent.
#[derive(Clone, Debug, Default)]
pub struct OwnNamespaces(Vec<Arc<str>>);

impl OwnNamespaces {
    pub fn of(parent: &ObjectKey) -> Self {
        Self(vec![parent.default_namespace().into()])
    }

    pub fn contains(&self, namespace: &str) -> bool {
        self.0.iter().any(|own| **own == *namespace)
    }

    pub fn add(&mut self, namespace: &Arc<str>) {
        self.0.push(namespace.clone());
    }
}

/// Where a kind is watched, and where RBAC for it is needed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Namespaces {
    All,
    Only(BTreeSet<String>),
}

impl Namespaces {
    pub fn none() -> Self {
        Self::Only(BTreeSet::new())
    }

    /// From a list in which "*", or having no entry, means all.
    pub fn listed(names: &[String]) -> Self {
        if names.is_empty() || names.iter().any(|name| name == "*") {
            return Self::All;
        }
        Self::Only(names.iter().cloned().collect())
    }

    pub fn to_list(&self) -> Vec<String> {
        match self {
            Self::All => vec!["*".into()],
            Self::Only(names) => names.iter().cloned().collect(),
        }
    }

    pub fn contains(&self, namespace: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(namespace),
        }
    }

    pub fn union(self, other: Self) -> Self {
        match (self, other) {
            (Self::Only(a), Self::Only(b)) => Self::Only(&a | &b),
            _ => Self::All,
        }
    }

    /// One entry for each request that it takes to cover them; `None` is the whole cluster.
    pub fn each(&self) -> Vec<Option<&str>> {
        match self {
            Self::All => vec![None],
            Self::Only(names) => names.iter().map(|name| Some(name.as_str())).collect(),
        }
    }
}

fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?'])
}

fn any_glob(patterns: &[String], text: &str) -> bool {
    patterns.iter().any(|pattern| {
        if is_glob(pattern) {
            WildMatch::new(pattern).matches(text)
        } else {
            pattern == text
        }
    })
}

impl ChildRule {
    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.api_version, &self.kind)
    }
}

impl ReadRule {
    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.api_version, &self.kind)
    }

    /// The names that it is limited to, if none of them is a glob.
    pub fn literal_names(&self) -> Option<&[String]> {
        (!self.names.is_empty() && !self.names.iter().any(|name| is_glob(name)))
            .then_some(&self.names)
    }
}

impl ParentSpec {
    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.api_version, &self.kind)
    }
}

impl Grant {
    pub fn decorates(&self) -> bool {
        self.parent.role == Role::Decorate
    }

    pub fn selects(&self, parent: &Object) -> bool {
        ParentScope::of(&self.parent).selects(parent)
            && !self.older_owners.iter().any(|elder| elder.selects(parent))
    }

    pub fn is_protected(&self, namespace: &str) -> bool {
        namespace == self.host_namespace || namespace.starts_with("kube-")
    }

    pub fn reaches(
        &self,
        patterns: &[String],
        namespace: &str,
        own_namespaces: &OwnNamespaces,
    ) -> bool {
        if self.is_protected(namespace) {
            return patterns.iter().any(|pattern| pattern == namespace);
        }
        let dot = patterns.is_empty() || patterns.iter().any(|pattern| pattern == ".");
        (dot && own_namespaces.contains(namespace)) || any_glob(patterns, namespace)
    }

    fn names(&self, patterns: &[String], key: &ObjectKey) -> bool {
        if key.kind.is_namespace() && self.is_protected(&key.name) {
            return patterns.iter().any(|pattern| *pattern == *key.name);
        }
        patterns.is_empty() || any_glob(patterns, &key.name)
    }

    fn covers(&self, rule: &ChildRule, key: &ObjectKey, own_namespaces: &OwnNamespaces) -> bool {
        *rule.kind == *key.kind.kind
            && rule.group_kind() == key.kind
            && !(key.kind.is_namespace() && rule.names.is_empty())
            && self.names(&rule.names, key)
            && (key.namespace.is_empty()
                || self.reaches(&rule.namespaces, &key.namespace, own_namespaces))
    }

    pub fn may_write(&self, key: &ObjectKey, own_namespaces: &OwnNamespaces) -> bool {
        self.children
            .iter()
            .any(|rule| self.covers(rule, key, own_namespaces))
    }

    pub fn may_prune(&self, key: &ObjectKey, own_namespaces: &OwnNamespaces) -> bool {
        self.may_write(key, own_namespaces)
            || self
                .retired
                .iter()
                .any(|rule| self.covers(rule, key, own_namespaces))
    }

    pub fn may_adopt(&self, key: &ObjectKey, own_namespaces: &OwnNamespaces) -> bool {
        let adopts = |rule: &ChildRule| {
            rule.adoption == Adoption::Uncontrolled && self.covers(rule, key, own_namespaces)
        };
        !key.kind.is_namespace() && self.children.iter().any(adopts)
    }

    /// Whether the rule lets the plugin ask for this key. Its selector may still hide the object.
    pub fn may_read(
        &self,
        rule: &ReadRule,
        key: &ObjectKey,
        own_namespaces: &OwnNamespaces,
    ) -> bool {
        self.names(&rule.names, key)
            && (key.namespace.is_empty()
                || self.reaches(&rule.namespaces, &key.namespace, own_namespaces))
    }

    /// The protected namespace that keeps the plugin from labelling, annotating or deleting this parent.
    /// A custom kind that the controller owns is its own wherever it is.
    pub fn protecting<'a>(&self, parent: &'a ObjectKey) -> Option<&'a str> {
        let namespace = parent.default_namespace();
        let is_someone_elses = self.decorates() || parent.kind.is_built_in();
        let is_named = self
            .parent
            .watch_namespaces
            .iter()
            .any(|name| name == namespace);
        (is_someone_elses && self.is_protected(namespace) && !is_named).then_some(namespace)
    }

    pub fn may_label(&self, key: &str) -> bool {
        any_glob(&self.parent.allow_labels, key)
    }

    pub fn may_annotate(&self, key: &str) -> bool {
        any_glob(&self.parent.allow_annotations, key)
    }

    /// Every namespace that these patterns could reach, for any parent.
    pub fn span(&self, patterns: &[String], parent_is_namespaced: bool) -> Namespaces {
        let makes_namespaces = self
            .children
            .iter()
            .chain(&self.retired)
            .any(|rule| rule.group_kind().is_namespace());
        let dot = match (
            makes_namespaces || self.parent.group_kind().is_namespace(),
            parent_is_namespaced,
        ) {
            (true, _) => Namespaces::All,
            (false, true) => Namespaces::listed(&self.parent.watch_namespaces),
            (false, false) => Namespaces::none(),
        };
        if patterns.is_empty() {
            return dot;
        }
        patterns.iter().fold(Namespaces::none(), |span, pattern| {
            span.union(match pattern.as_str() {
                "." => dot.clone(),
                glob if is_glob(glob) => Namespaces::All,
                literal => Namespaces::Only([literal.to_owned()].into()),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(kind: &str, namespaces: &[&str], names: &[&str]) -> Grant {
        let strings = |list: &[&str]| list.iter().map(ToString::to_string).collect();
        let rule = ChildRule {
            api_version: "v1".into(),
            kind: kind.into(),
            namespaces: strings(namespaces),
            names: strings(names),
            adoption: Adoption::Uncontrolled,
        };
        Grant {
            host_namespace: "host".into(),
            children: vec![rule],
            ..Grant::default()
        }
    }

    fn secret(namespace: &str) -> ObjectKey {
        ObjectKey::new(GroupKind::new("v1", "Secret"), namespace, "s")
    }

    #[test]
    fn protected_namespaces_are_reached_only_by_their_literal_name() {
        for namespace in ["host", "kube-system"] {
            let (key, own_namespaces) = (secret(namespace), OwnNamespaces::of(&secret(namespace)));
            assert!(!grant("Secret", &[], &[]).may_write(&key, &own_namespaces));
            assert!(!grant("Secret", &["*", "kube-*", "."], &[]).may_write(&key, &own_namespaces));
            assert!(grant("Secret", &[namespace], &[]).may_write(&key, &own_namespaces));
            assert!(
                !grant("Namespace", &[], &["*"])
                    .may_write(&ObjectKey::of_namespace(namespace), &own_namespaces)
            );
        }
    }

    #[test]
    fn the_default_is_the_parents_own_namespace() {
        let own_namespaces = OwnNamespaces::of(&secret("shop"));
        assert!(grant("Secret", &[], &[]).may_write(&secret("shop"), &own_namespaces));
        assert!(!grant("Secret", &[], &[]).may_write(&secret("team-a"), &own_namespaces));
        assert!(grant("Secret", &["team-*"], &[]).may_write(&secret("team-a"), &own_namespaces));
        assert!(!grant("Secret", &["team-*"], &[]).may_write(&secret("shop"), &own_namespaces));
    }

    #[test]
    fn namespace_children_need_names_and_are_never_adopted() {
        let (key, own_namespaces) = (
            ObjectKey::of_namespace("env-a"),
            OwnNamespaces::of(&secret("shop")),
        );
        assert!(!grant("Namespace", &[], &[]).may_write(&key, &own_namespaces));
        assert!(grant("Namespace", &[], &["env-*"]).may_write(&key, &own_namespaces));
        assert!(!grant("Namespace", &[], &["env-*"]).may_adopt(&key, &own_namespaces));
    }
}
