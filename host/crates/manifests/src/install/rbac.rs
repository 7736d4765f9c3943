//! The least RBAC under which a controller or policy can use its grant.

use std::collections::BTreeMap;

use anyhow::Result;
use oarlock_core::{
    api::{ChildRule, WasmController},
    model::{Grant, GroupKind, Namespaces, OtherControllers, View, grant_of, marks},
};
use serde_json::{Value, json};

use super::Request;

pub const API_VERSION: &str = "rbac.authorization.k8s.io/v1";
const READ: [&str; 3] = ["get", "list", "watch"];

/// By namespace; `None` is the whole cluster.
type Rules = BTreeMap<Option<String>, Vec<Value>>;

struct Builder<'a> {
    rules: Rules,
    kinds: &'a dyn View,
}

impl Builder<'_> {
    fn is_namespaced(&self, kind: &GroupKind) -> bool {
        self.kinds.is_namespaced(kind) != Some(false)
    }

    fn allow(
        &mut self,
        namespaces: &Namespaces,
        kind: &GroupKind,
        part: &str,
        verbs: &[&str],
        names: &[String],
    ) {
        let mut rule = json!({"apiGroups": [*kind.group], "resources": [self.kinds.plural(kind) + part], "verbs": verbs});
        if !names.is_empty() {
            rule["resourceNames"] = json!(names);
        }
        for namespace in if self.is_namespaced(kind) {
            namespaces.each()
        } else {
            vec![None]
        } {
            let rules = self.rules.entry(namespace.map(str::to_owned)).or_default();
            rules.extend((!rules.contains(&rule)).then(|| rule.clone()));
        }
    }

    fn allow_reads(&mut self, grant: &Grant, parent_is_namespaced: bool) {
        for rule in &grant.reads {
            self.allow(
                &grant.span(&rule.namespaces, parent_is_namespaced),
                &rule.group_kind(),
                "",
                &READ,
                rule.literal_names().unwrap_or_default(),
            );
        }
    }

    fn allow_controller(&mut self, controller: &WasmController, grant: &Grant, finalizes: bool) {
        let (parent, kind) = (&grant.parent, grant.parent.group_kind());
        let namespaced = self.is_namespaced(&kind);
        let is_unowned = |rule: &ChildRule| {
            !self.is_namespaced(&rule.group_kind())
                || rule.namespaces.iter().any(|pattern| pattern != ".")
        };
        let has_finalizers = controller
            .metadata
            .finalizers
            .iter()
            .flatten()
            .any(|name| name == marks::RELEASE_PARENTS);
        let needs_finalizer =
            finalizes || has_finalizers || (namespaced && grant.children.iter().any(is_unowned));
        // A finalizer must be removable where the controller no longer watches, and in a namespace that
        // is being deleted with its RoleBindings.
        let reach = if grant.decorates() && !needs_finalizer {
            Namespaces::listed(&parent.watch_namespaces)
        } else {
            Namespaces::All
        };
        let patches = !grant.decorates()
            || needs_finalizer
            || !parent.allow_labels.is_empty()
            || !parent.allow_annotations.is_empty();
        let verbs: Vec<_> = READ
            .into_iter()
            .chain(patches.then_some("patch"))
            .chain(parent.allow_delete.then_some("delete"))
            .collect();
        self.allow(&reach, &kind, "", &verbs, &[]);
        // Some clusters ask for this of whoever sets blockOwnerDeletion.
        self.allow(&reach, &kind, "/finalizers", &["update"], &[]);
        if !grant.decorates() {
            self.allow(&reach, &kind, "/status", &["patch"], &[]);
        }
        if kind.group.contains('.') {
            let crds = GroupKind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition");
            self.allow(
                &Namespaces::All,
                &crds,
                "",
                &["get"],
                &[format!("{}.{}", self.kinds.plural(&kind), kind.group)],
            );
        }

        for (rules, verbs) in [
            (&grant.children, &["create", "patch", "delete"][..]),
            (&grant.retired, &["delete"]),
        ] {
            for rule in rules {
                self.allow(
                    &grant.span(&rule.namespaces, namespaced),
                    &rule.group_kind(),
                    "",
                    &[&READ, verbs].concat(),
                    &[],
                );
            }
        }
        self.allow_reads(grant, namespaced);
    }
}

pub fn rules(
    resource: &Value,
    host_namespace: &str,
    finalizes: bool,
    kinds: &dyn View,
) -> Result<Rules> {
    let (mut builder, granted) = (
        Builder {
            rules: Rules::new(),
            kinds,
        },
        Request::granted_by(resource),
    );
    if resource["kind"] == "WasmController" {
        let controller: WasmController = serde_json::from_value(resource.clone())?;
        builder.allow_controller(
            &controller,
            &grant_of(&controller, &OtherControllers::default(), host_namespace),
            finalizes,
        );
    } else {
        builder.allow_reads(
            &Grant {
                host_namespace: host_namespace.into(),
                reads: granted.reads,
                ..Grant::default()
            },
            true,
        );
    }
    for rule in granted.rbac_rules {
        builder.rules.entry(None).or_default().push(json!(rule));
    }
    Ok(builder.rules)
}
