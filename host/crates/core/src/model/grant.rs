//! What a controller may read and write. A plugin's description only asks for access. The host
//! checks every read and write against the [`Grant`], which comes from the WasmController.

use std::{collections::BTreeSet, sync::Arc};

use wildmatch::WildMatch;

use super::{GroupKind, Object, ObjectKey, Selector};
use crate::api::{
    Adoption, ChildRule, Endpoint, ParentSpec, PatchRule, Prune, ReadRule, Role, TakeOver,
};

/// The access that one controller or policy has, with what the host needs to know of other controllers to enforce it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grant {
    /// The name of the WasmController.
    pub controller: String,
    /// The grant is a WasmPolicy's. It only reads, and must see all that it judges or compares with.
    pub is_of_policy: bool,
    /// The grant is that of a WasmController in a cluster, so `oarlock grant` can extend it.
    pub is_extensible: bool,
    pub host_namespace: String,
    pub parent: ParentSpec,
    pub children: Vec<ChildRule>,
    /// Child rules that were removed from the spec. Their children can still be deleted, but are
    /// never created or updated.
    pub retired: Vec<ChildRule>,
    pub reads: Vec<ReadRule>,
    pub endpoints: Vec<Endpoint>,
    pub patches: Vec<PatchRule>,
    /// The kinds of record that parents still have, though the spec no longer has an endpoint or a patch rule.
    pub retired_records: Vec<GroupKind>,
    pub take_over: TakeOver,
    /// The scopes of older controllers that own the same parent kind. A parent that one of them
    /// selects is left to it.
    pub older_owners: Vec<Arc<ParentScope>>,
    /// The names of other controllers that may serve the same parent at the same time. Their
    /// children are left alone.
    pub peers: Vec<String>,
    /// Child kinds that are parents themselves, and whose descendants can be of this controller's
    /// parent kind. Such children get a budget, so that they cannot multiply without limit.
    pub recursive_kinds: Vec<GroupKind>,
}

/// The parents that a controller selects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParentScope {
    namespaces: Vec<String>,
    labels: Selector,
    annotations: Selector,
}

impl ParentScope {
    pub fn of(spec: &ParentSpec) -> Self {
        Self {
            namespaces: spec.watch_namespaces.clone(),
            labels: (&spec.selector).into(),
            annotations: (&spec.annotation_selector).into(),
        }
    }

    pub fn selects(&self, parent: &Object) -> bool {
        let namespace = &*parent.key.namespace;
        let watched = self.namespaces.is_empty()
            || namespace.is_empty()
            || self.namespaces.iter().any(|n| n == namespace);
        watched && parent.matches(&self.labels) && parent.matches_annotations(&self.annotations)
    }
}

/// The namespaces that the pattern "." stands for, for one parent: its default namespace, and any
/// Namespaces that are its children.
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

/// A set of namespaces, such as those in which a kind is watched and needs RBAC.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Namespaces {
    All,
    Only(BTreeSet<String>),
}

impl Namespaces {
    pub fn none() -> Self {
        Self::Only(BTreeSet::new())
    }

    /// Reads a list of names. An empty list, or one that contains "*", means all namespaces.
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

    /// The namespace of each API request that is needed to cover the set. `None` stands for one
    /// cluster-wide request.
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

fn matches_any(patterns: &[String], text: &str) -> bool {
    patterns.iter().any(|pattern| {
        if is_glob(pattern) {
            WildMatch::new(pattern).matches(text)
        } else {
            pattern == text
        }
    })
}

/// Whether the patterns match `namespace`, protected or not. An empty list means ".".
pub(super) fn names_namespace(
    patterns: &[String],
    namespace: &str,
    own_namespaces: &OwnNamespaces,
) -> bool {
    let allows_own = patterns.is_empty() || patterns.iter().any(|pattern| pattern == ".");
    (allows_own && own_namespaces.contains(namespace)) || matches_any(patterns, namespace)
}

impl ChildRule {
    pub fn confirms_prunes(&self) -> bool {
        self.prune
            .map_or_else(|| self.group_kind().holds_data(), |it| it == Prune::Confirm)
    }
    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.api_version, &self.kind)
    }
}

impl ReadRule {
    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.api_version, &self.kind)
    }

    /// The exact names that the rule is limited to. `None` if it allows every name or uses a glob.
    pub fn literal_names(&self) -> Option<&[String]> {
        if self.names.is_empty() || self.names.iter().any(|name| is_glob(name)) {
            return None;
        }
        Some(&self.names)
    }
}

impl ParentSpec {
    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.api_version, &self.kind)
    }
}

impl Grant {
    /// Whether the parent kind is someone else's, so that the host does not write its status.
    pub fn decorates(&self) -> bool {
        self.parent.role == Role::Decorate
    }

    /// Whether this controller serves the parent: it is in scope, and no older owner selects it.
    pub fn selects(&self, parent: &Object) -> bool {
        ParentScope::of(&self.parent).selects(parent)
            && !self.older_owners.iter().any(|older| older.selects(parent))
    }

    /// Whether a rule must name this namespace literally to reach it. Neither a glob nor "." reaches it.
    pub fn is_protected(&self, namespace: &str) -> bool {
        namespace == self.host_namespace || namespace.starts_with("kube-")
    }

    /// Whether a rule's namespace patterns allow `namespace`. An empty list means ".".
    pub fn reaches(
        &self,
        patterns: &[String],
        namespace: &str,
        own_namespaces: &OwnNamespaces,
    ) -> bool {
        if self.is_protected(namespace) {
            return patterns.iter().any(|pattern| pattern == namespace);
        }
        names_namespace(patterns, namespace, own_namespaces)
    }

    /// Whether a rule's name patterns allow the object's name. An empty list allows every name,
    /// except that a protected Namespace must be named literally.
    fn allows_name(&self, patterns: &[String], key: &ObjectKey) -> bool {
        if key.kind.is_namespace() && self.is_protected(&key.name) && !self.is_of_policy {
            return patterns.iter().any(|pattern| *pattern == *key.name);
        }
        patterns.is_empty() || matches_any(patterns, &key.name)
    }

    /// Whether the rule applies to this object. A rule for Namespaces that lists no names applies
    /// to nothing.
    fn covers(&self, rule: &ChildRule, key: &ObjectKey, own_namespaces: &OwnNamespaces) -> bool {
        *rule.kind == *key.kind.kind
            && rule.group_kind() == key.kind
            && !(key.kind.is_namespace() && rule.names.is_empty())
            && self.allows_name(&rule.names, key)
            && (key.namespace.is_empty()
                || self.reaches(&rule.namespaces, &key.namespace, own_namespaces))
    }

    pub fn may_write(&self, key: &ObjectKey, own_namespaces: &OwnNamespaces) -> bool {
        self.children
            .iter()
            .any(|rule| self.covers(rule, key, own_namespaces))
    }

    /// Whether the host may delete this child. Unlike writing, a retired rule is enough.
    pub fn may_prune(&self, key: &ObjectKey, own_namespaces: &OwnNamespaces) -> bool {
        if key.kind.is_record() {
            return *key.namespace == *self.host_namespace;
        }
        self.may_write(key, own_namespaces)
            || self
                .retired
                .iter()
                .any(|rule| self.covers(rule, key, own_namespaces))
    }

    /// Whether a person must confirm the pruning of this child. If several rules cover the child, one that asks for
    /// confirmation is enough. The retired rules count only if no rule in the spec covers the child.
    pub fn confirms_prune(&self, key: &ObjectKey, own_namespaces: &OwnNamespaces) -> bool {
        if key.kind.is_external() {
            let mut endpoints = self.endpoints_of(key).peekable();
            return endpoints.peek().is_none() || endpoints.any(Endpoint::confirms_prunes);
        }
        let is_granted = self.may_write(key, own_namespaces);
        let rules = if is_granted {
            &self.children
        } else {
            &self.retired
        };
        let mut covering = rules
            .iter()
            .filter(|rule| self.covers(rule, key, own_namespaces));
        covering.any(ChildRule::confirms_prunes)
    }

    /// The JSON Pointers of the fields that the host leaves to others once this child exists.
    pub fn ignored_fields(&self, key: &ObjectKey, own_namespaces: &OwnNamespaces) -> Vec<String> {
        let ignoring = self
            .children
            .iter()
            .filter(|rule| !rule.ignore_fields.is_empty());
        let covering = ignoring.filter(|rule| self.covers(rule, key, own_namespaces));
        covering
            .flat_map(|rule| rule.ignore_fields.clone())
            .collect()
    }

    /// Whether the host may take over this object if it has no controller.
    pub fn may_adopt(&self, key: &ObjectKey, own_namespaces: &OwnNamespaces) -> bool {
        let adopts = |rule: &ChildRule| {
            rule.adoption == Adoption::Uncontrolled && self.covers(rule, key, own_namespaces)
        };
        self.children.iter().any(adopts)
    }

    /// Whether the rule lets the plugin ask for this key. The caller must check the kind, and the
    /// rule's label selector may still hide the object.
    pub fn may_read(
        &self,
        rule: &ReadRule,
        key: &ObjectKey,
        own_namespaces: &OwnNamespaces,
    ) -> bool {
        self.allows_name(&rule.names, key)
            && (key.namespace.is_empty() || self.may_read_in(rule, &key.namespace, own_namespaces))
    }

    /// Whether a read rule reaches `namespace`. A controller's rule must name any protected namespace literally. A
    /// policy's rule must do so only for the Secrets in `kube-system`, and for the Secrets and ConfigMaps in the
    /// host's namespace, which hold credentials and other plugins' modules.
    pub fn may_read_in(
        &self,
        rule: &ReadRule,
        namespace: &str,
        own_namespaces: &OwnNamespaces,
    ) -> bool {
        let is_the_hosts = namespace == self.host_namespace;
        let is_private = match (&*rule.api_version, &*rule.kind) {
            ("v1", "Secret") => is_the_hosts || namespace == "kube-system",
            ("v1", "ConfigMap") => is_the_hosts,
            _ => false,
        };
        if self.is_of_policy && !is_private {
            names_namespace(&rule.namespaces, namespace, own_namespaces)
        } else {
            self.reaches(&rule.namespaces, namespace, own_namespaces)
        }
    }

    /// The protected namespace, if any, that forbids the plugin to label, annotate or delete this
    /// parent. The protection does not apply to a custom kind that the controller owns, or in a
    /// namespace that `watchNamespaces` names.
    pub fn protected_namespace_of<'a>(&self, parent: &'a ObjectKey) -> Option<&'a str> {
        let namespace = parent.default_namespace();
        let is_someone_elses = self.decorates() || parent.kind.is_built_in();
        let is_named = self
            .parent
            .watch_namespaces
            .iter()
            .any(|name| name == namespace);
        if is_someone_elses && self.is_protected(namespace) && !is_named {
            Some(namespace)
        } else {
            None
        }
    }

    pub fn may_label(&self, key: &str) -> bool {
        matches_any(&self.parent.allow_labels, key)
    }

    pub fn may_annotate(&self, key: &str) -> bool {
        matches_any(&self.parent.allow_annotations, key)
    }

    pub fn may_set_condition(&self, name: &str) -> bool {
        self.parent.allow_conditions.iter().any(|it| it == name)
    }

    /// Every namespace that these patterns could reach, for any parent.
    pub fn span(&self, patterns: &[String], parent_is_namespaced: bool) -> Namespaces {
        let makes_namespaces = self
            .children
            .iter()
            .chain(&self.retired)
            .any(|rule| rule.group_kind().is_namespace());

        // The namespaces that "." could stand for.
        let own = if makes_namespaces || self.parent.group_kind().is_namespace() {
            Namespaces::All
        } else if parent_is_namespaced {
            Namespaces::listed(&self.parent.watch_namespaces)
        } else {
            Namespaces::none()
        };
        if patterns.is_empty() {
            return own;
        }

        let mut span = Namespaces::none();
        for pattern in patterns {
            let reached = match pattern.as_str() {
                "." => own.clone(),
                glob if is_glob(glob) => Namespaces::All,
                literal => Namespaces::Only([literal.to_owned()].into()),
            };
            span = span.union(reached);
        }
        span
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(kind: &str, namespaces: &[&str], names: &[&str]) -> Grant {
        let strings = |list: &[&str]| list.iter().map(ToString::to_string).collect();
        let rule = ChildRule {
            prune: None,
            ignore_fields: Vec::new(),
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
            let key = secret(namespace);
            let own_namespaces = OwnNamespaces::of(&key);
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
    fn namespace_children_are_written_and_adopted_only_by_name() {
        let key = ObjectKey::of_namespace("env-a");
        let own_namespaces = OwnNamespaces::of(&secret("shop"));
        assert!(!grant("Namespace", &[], &[]).may_write(&key, &own_namespaces));
        assert!(grant("Namespace", &[], &["env-*"]).may_write(&key, &own_namespaces));
        assert!(grant("Namespace", &[], &["env-*"]).may_adopt(&key, &own_namespaces));
        assert!(!grant("Namespace", &[], &["dev-*"]).may_adopt(&key, &own_namespaces));
    }
}
