//! Works out the least RBAC that a controller or policy needs to use its grant.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::{
    api::rbac::v1::{
        ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use oarlock_core::{
    api::{ChildRule, MatchRule, WasmController, WasmPolicy},
    guest::PluginType,
    model::{Grant, GroupKind, Namespaces, OtherControllers, View, grant_of, marks},
};
use serde_json::{Value, to_value};

use super::{AccessRequest, Draft, Granted};

pub const API_VERSION: &str = "rbac.authorization.k8s.io/v1";
const API_GROUP: &str = "rbac.authorization.k8s.io";
const READ: [&str; 3] = ["get", "list", "watch"];

/// The rules for each namespace. The key `None` holds the cluster-wide rules.
type Rules = BTreeMap<Option<String>, Vec<PolicyRule>>;

struct Builder<'a> {
    rules: Rules,
    kinds: &'a dyn View,
}

impl Builder<'_> {
    /// A kind whose scope is unknown is taken to be namespaced.
    fn is_namespaced(&self, kind: &GroupKind) -> bool {
        self.kinds.is_namespaced(kind) != Some(false)
    }

    /// Adds a rule to each of `namespaces`, or cluster-wide if the kind is cluster-scoped.
    /// `subresource` is empty or starts with a slash. Empty `names` allow every name.
    fn allow(
        &mut self,
        namespaces: &Namespaces,
        kind: &GroupKind,
        subresource: &str,
        verbs: &[&str],
        names: &[String],
    ) {
        let rule = PolicyRule {
            api_groups: Some(vec![kind.group.to_string()]),
            resources: Some(vec![self.kinds.plural(kind) + subresource]),
            resource_names: (!names.is_empty()).then(|| names.to_vec()),
            verbs: verbs.iter().map(|verb| (*verb).to_owned()).collect(),
            non_resource_urls: None,
        };
        self.add(namespaces, kind, &rule);
    }

    /// Adds the rule wherever objects of this kind can be within `namespaces`.
    fn add(&mut self, namespaces: &Namespaces, kind: &GroupKind, rule: &PolicyRule) {
        let scopes = if self.is_namespaced(kind) {
            namespaces.each()
        } else {
            vec![None]
        };
        for namespace in scopes {
            let rules = self.rules.entry(namespace.map(str::to_owned)).or_default();
            if !rules.contains(rule) {
                rules.push(rule.clone());
            }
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

    /// Lets an audit or a rehearsal list what a policy matches. While a change is held, that includes
    /// what the policy matched before it.
    fn allow_listing(&mut self, policy: &WasmPolicy) {
        let in_force = policy.status.iter().flat_map(|status| &status.terms);
        let in_force = in_force.flat_map(|terms| &terms.matches.rules);
        let listing = |rule: &MatchRule| PolicyRule {
            api_groups: Some(rule.api_groups.clone()),
            resources: Some(rule.whole_resources()),
            verbs: vec!["list".into()],
            ..PolicyRule::default()
        };
        // An edit can turn on `podTemplates`, or add an exception for a workload's Pods, at any time.
        let workloads = MatchRule::for_workloads(|_| policy.spec.matches.judges_made_objects());
        let matched = policy
            .spec
            .matches
            .rules
            .iter()
            .chain(in_force)
            .chain(&workloads);
        for rule in matched.map(listing) {
            let rules = self.rules.entry(None).or_default();
            // A rule that matches only subresources has nothing to list.
            if rule.resources != Some(Vec::new()) && !rules.contains(&rule) {
                rules.push(rule);
            }
        }
    }

    fn allow_controller(&mut self, controller: &WasmController, grant: &Grant, finalizes: bool) {
        let parent = &grant.parent;
        let kind = parent.group_kind();
        let namespaced = self.is_namespaced(&kind);

        // A namespaced parent cannot own a child that is cluster-scoped or in another namespace, so
        // the host needs a finalizer on the parent to delete such a child.
        let cannot_be_owned = |rule: &ChildRule| {
            !self.is_namespaced(&rule.group_kind())
                || rule.namespaces.iter().any(|pattern| pattern != ".")
        };
        // The WasmController has this finalizer while its parents may still carry the controller's own.
        let parents_may_have_finalizer = controller
            .metadata
            .finalizers
            .iter()
            .flatten()
            .any(|name| name == marks::RELEASE_PARENTS);
        let needs_finalizer = finalizes
            || parents_may_have_finalizer
            || grant.record_kinds().next().is_some()
            || (namespaced && grant.children.iter().any(cannot_be_owned));

        // Finalizers need cluster-wide rights. The host must be able to remove one in a namespace
        // that it has stopped watching, and in one that is being deleted with its RoleBindings.
        // A change of the storage version needs them too, since every parent is rewritten.
        let owns_parents = !grant.decorates();
        let writes_everywhere = owns_parents || needs_finalizer || parent.manages_crd();
        let reach = match writes_everywhere {
            true => Namespaces::All,
            false => Namespaces::listed(&parent.watch_namespaces),
        };
        let editable_keys = [
            &parent.allow_labels,
            &parent.allow_annotations,
            &grant.take_over.finalizers,
        ];
        let patches_parents =
            writes_everywhere || editable_keys.iter().any(|keys| !keys.is_empty());
        let mut verbs = READ.to_vec();
        if patches_parents {
            verbs.push("patch");
        }
        if parent.allow_delete {
            verbs.push("delete");
        }
        self.allow(&reach, &kind, "", &verbs, &[]);

        // Some clusters require this right to set blockOwnerDeletion in an owner reference.
        self.allow(&reach, &kind, "/finalizers", &["update"], &[]);
        if !grant.decorates() || !parent.allow_conditions.is_empty() {
            self.allow(&reach, &kind, "/status", &["patch"], &[]);
        }
        let crds = GroupKind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition");
        let child_crds = Vec::from_iter(controller.spec.managed_child_crds().map(str::to_owned));
        if !child_crds.is_empty() {
            let verbs = ["get", "create", "patch"];
            self.allow(&Namespaces::All, &crds, "", &verbs, &child_crds);
        }
        // Only a group with a dot in its name can be defined by a CRD.
        if kind.group.contains('.') {
            let name = [format!("{}.{}", self.kinds.plural(&kind), kind.group)];
            if parent.manages_crd() {
                self.allow(
                    &Namespaces::All,
                    &crds,
                    "",
                    &["get", "list", "watch", "patch"],
                    &name,
                );
                self.allow(&Namespaces::All, &crds, "/status", &["patch"], &name);
                if controller.spec.creates_crd() {
                    self.allow(&Namespaces::All, &crds, "", &["create"], &name);
                }
            } else {
                self.allow(&Namespaces::All, &crds, "", &["get"], &name);
            }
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

        let of_host = Namespaces::listed(std::slice::from_ref(&grant.host_namespace));
        for kind in grant.record_kinds() {
            let verbs = [&READ[..], &["create", "patch", "delete"]].concat();
            self.allow(&of_host, &kind, "", &verbs, &[]);
        }
        for rule in &grant.patches {
            let targets = rule.targets();
            let (span, kind) = (
                grant.span(&rule.namespaces, namespaced),
                targets.group_kind(),
            );
            let names = targets.literal_names().unwrap_or_default();
            self.allow(&span, &kind, "", &[&READ[..], &["patch"]].concat(), names);
            if rule.reaches("/status") {
                self.allow(&span, &kind, "/status", &["patch"], names);
            }
        }
    }
}

/// Returns the rules that `resource`, a WasmController or WasmPolicy, needs. `finalizes` says
/// whether its plugin exports `finalizer`.
pub fn rules(
    resource: &Draft,
    host_namespace: &str,
    finalizes: bool,
    kinds: &dyn View,
) -> Result<Rules> {
    let granted = AccessRequest::granted_by(resource);
    let mut builder = Builder {
        rules: Rules::new(),
        kinds,
    };
    if resource.plugin_type == PluginType::Reconciler {
        let controller = resource.controller()?;
        let grant = grant_of(&controller, &OtherControllers::default(), host_namespace);
        builder.allow_controller(&controller, &grant, finalizes);
        let parent_is_namespaced = builder.is_namespaced(&grant.parent.group_kind());
        for (rule, right) in Granted::of(resource).role_rights() {
            let span = grant.span(&rule.namespaces, parent_is_namespaced);
            builder.add(&span, &rule.group_kind(), &right);
        }
    } else {
        let grant = Grant {
            host_namespace: host_namespace.into(),
            reads: granted.reads,
            ..Grant::default()
        };
        builder.allow_reads(&grant, true);
        let policy = resource.policy()?;
        if policy.spec.lists_objects() {
            builder.allow_listing(&policy);
        }
    }
    for rule in granted.rbac_rules {
        builder.rules.entry(None).or_default().push(rule);
    }
    Ok(builder.rules)
}

/// Returns a Role and a RoleBinding that give `rules` to `subject`, or a ClusterRole and a
/// ClusterRoleBinding if `metadata` has no namespace. Both objects get the same metadata.
pub fn role_and_binding(
    metadata: ObjectMeta,
    rules: Vec<PolicyRule>,
    subject: Subject,
) -> Result<[Value; 2]> {
    let name = metadata.name.clone().unwrap_or_default();
    let role_ref = |kind: &str| RoleRef {
        api_group: API_GROUP.into(),
        kind: kind.into(),
        name,
    };
    if metadata.namespace.is_some() {
        let role = Role {
            metadata: metadata.clone(),
            rules: Some(rules),
        };
        let binding = RoleBinding {
            metadata,
            role_ref: role_ref("Role"),
            subjects: Some(vec![subject]),
        };
        Ok([to_value(role)?, to_value(binding)?])
    } else {
        let role = ClusterRole {
            metadata: metadata.clone(),
            rules: Some(rules),
            aggregation_rule: None,
        };
        let binding = ClusterRoleBinding {
            metadata,
            role_ref: role_ref("ClusterRole"),
            subjects: Some(vec![subject]),
        };
        Ok([to_value(role)?, to_value(binding)?])
    }
}

#[cfg(test)]
mod tests {
    use oarlock_core::{guest::PluginType, model::Snapshot};
    use serde_json::json;

    use crate::install::{Install, ResourceName};

    /// Compares text, because users keep the output of `load --dry-run` in git.
    #[test]
    fn the_objects_print_with_sorted_keys_and_no_unset_fields() {
        let target = ResourceName::new(PluginType::Policy, "p").unwrap();
        let install = Install {
            target: &target,
            host_namespace: "host",
        };
        let reads = json!([
            {"apiVersion": "v1", "kind": "Secret", "namespaces": ["shop"], "names": ["a"]},
            {"apiVersion": "v1", "kind": "Pod", "namespaces": ["*"]},
        ]);
        let spec = json!({"plugin": {}, "match": {"rules": []}, "reads": reads});
        let mut resource = crate::install::Draft::blank(&target);
        resource.spec = serde_json::from_value(spec).unwrap();
        let objects = install
            .rights(&resource, false, &Snapshot::default())
            .unwrap();

        let labels = json!({"oarlock.dev/for-policy": "p"});
        let cluster_wide = json!({"labels": labels, "name": "oarlock:policy:p"});
        let in_shop = json!({"labels": labels, "name": "oarlock:policy:p", "namespace": "shop"});
        let verbs = json!(["get", "list", "watch"]);
        let role = |kind: &str, metadata: &serde_json::Value, rule| {
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": kind,
                "metadata": metadata,
                "rules": [rule],
            })
        };
        let binding = |kind: &str, metadata: &serde_json::Value| {
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {
                    "apiGroup": "rbac.authorization.k8s.io",
                    "kind": kind,
                    "name": "oarlock:policy:p",
                },
                "subjects": [{"kind": "ServiceAccount", "name": "policy-p", "namespace": "host"}],
            })
        };
        let account = json!({
            "apiVersion": "v1",
            "automountServiceAccountToken": false,
            "kind": "ServiceAccount",
            "metadata": {"labels": labels, "name": "policy-p", "namespace": "host"},
        });
        let pods = json!({"apiGroups": [""], "resources": ["pods"], "verbs": verbs});
        let secret = json!({
            "apiGroups": [""],
            "resourceNames": ["a"],
            "resources": ["secrets"],
            "verbs": verbs,
        });
        let expected = json!([
            account,
            role("ClusterRole", &cluster_wide, pods),
            binding("ClusterRole", &cluster_wide),
            role("Role", &in_shop, secret),
            binding("Role", &in_shop),
        ]);
        assert_eq!(json!(objects).to_string(), expected.to_string());
    }
}
