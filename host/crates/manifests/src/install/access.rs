//! Describes a request or a grant in words, and marks the dangerous parts. `load` and `inspect` show this, so that a
//! person knows what a plugin would be allowed to do.

use k8s_openapi::api::rbac::v1::PolicyRule;
use oarlock_core::{
    api::{
        Adoption, ChildRule, Endpoint, Match, Method, ParentSpec, PatchRule, ReadRule, Role,
        TakeOver,
    },
    model::{GroupKind, Selector, View},
};
use serde::Serialize;

use super::AccessRequest;

/// One thing that a plugin may do, in words, with the reasons why that is dangerous.
#[derive(Clone, PartialEq, Serialize)]
pub struct Access {
    pub access: String,
    pub dangers: Vec<&'static str>,
}

impl Access {
    fn new(access: String, dangers: &[Option<&'static str>]) -> Self {
        Self {
            access,
            dangers: dangers.iter().flatten().copied().collect(),
        }
    }
}

fn danger_of_reading(kind: &GroupKind) -> Option<&'static str> {
    kind.is_secret().then_some("it can read Secrets")
}

fn danger_of_writing(kind: &GroupKind) -> Option<&'static str> {
    Some(match (&*kind.group, &*kind.kind) {
        ("", "Secret") => "it can write Secrets",
        ("", "ServiceAccount") | ("rbac.authorization.k8s.io" | "certificates.k8s.io", _) => {
            "RBAC: it can hand out identities and rights"
        }
        ("admissionregistration.k8s.io" | "apiregistration.k8s.io" | "apiextensions.k8s.io", _) => {
            "webhooks and API extensions can see or change other requests"
        }
        ("", "Pod" | "ReplicationController")
        | ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
        | ("batch", _) => "a workload can use any Secret and service account of its namespace",
        ("", "PersistentVolume" | "Node")
        | ("snapshot.storage.k8s.io", "VolumeSnapshotContent") => {
            "it can reach nodes or any volume's data"
        }
        _ => return None,
    })
}

/// Describes the objects that a rule covers. Also returns a danger if the rule reaches a system
/// namespace or uses a glob for namespaces.
fn reach(
    api_version: &str,
    kind: &str,
    namespaces: &[String],
    names: &[String],
    kinds: &dyn View,
) -> (String, Option<&'static str>) {
    let named = if names.is_empty() {
        String::new()
    } else {
        format!(" named {}", names.join(", "))
    };
    let what = format!("{kind} ({api_version}){named}");
    if kinds.is_namespaced(&GroupKind::new(api_version, kind)) == Some(false) {
        return (format!("{what}, cluster-wide"), None);
    }
    let place = |pattern: &String| {
        if pattern == "." {
            "the parent's namespace".to_owned()
        } else {
            pattern.clone()
        }
    };
    let places: Vec<_> = if namespaces.is_empty() {
        vec![place(&".".into())]
    } else {
        namespaces.iter().map(place).collect()
    };

    let is_system =
        |pattern: &String| pattern.starts_with("kube-") || pattern.starts_with("oarlock");
    let is_glob = |pattern: &String| pattern.contains(['*', '?']);
    let danger = if namespaces.iter().any(is_system) {
        Some("it reaches a system namespace")
    } else if namespaces.iter().any(is_glob) {
        Some("wide namespaces: it reaches every one that matches")
    } else {
        None
    };
    (format!("{what} in {}", places.join(", ")), danger)
}

fn labelled(selector: impl Into<Selector>) -> String {
    let selector: Selector = selector.into();
    if selector.is_empty() {
        String::new()
    } else {
        format!(", labelled {selector}")
    }
}

/// Lists everything that `request` would allow, as `load` and `inspect` show it.
pub fn access(request: &AccessRequest, kinds: &dyn View) -> Vec<Access> {
    let mut all = Vec::new();
    if let Some(parent) = &request.parent {
        all.extend(parent_access(parent));
    }
    for rule in &request.children {
        all.push(child_access(rule, kinds));
    }
    for rule in &request.reads {
        all.push(read_access(rule, kinds));
    }
    for rule in &request.patches {
        all.push(patch_access(rule, kinds));
    }
    all.extend(request.endpoints.iter().flat_map(endpoint_access));
    if let Some(matches) = &request.matches {
        all.extend(policy_access(matches, request.mutating));
    }
    if request.allow_pins {
        let words = "let each parent name the version or the revision that serves it";
        all.push(Access::new(words.into(), &[]));
    }
    all.extend(request.rbac_rules.iter().map(rbac_access));
    all
}

/// Lists what a controller's `spec.takeOver` would allow.
pub fn take_over_access(take_over: &TakeOver) -> Vec<Access> {
    let taking = Some("it can take over, and then delete, what another controller made");
    let mut all = Vec::new();
    for name in &take_over.field_managers {
        let words = format!("take over what the field manager {name} has written");
        all.push(Access::new(words, &[taking]));
    }
    for kind in &take_over.owners {
        all.push(Access::new(
            format!("take over the children of any {kind}"),
            &[taking],
        ));
    }
    for name in &take_over.finalizers {
        let words = format!("remove the finalizer {name} from parents and children");
        all.push(Access::new(
            words,
            &[Some("the clean-up that it stands for will not run")],
        ));
    }
    all
}

fn parent_access(parent: &ParentSpec) -> Vec<Access> {
    let kind = &parent.kind;
    let verb = if parent.role == Role::Own {
        "own"
    } else {
        "decorate"
    };
    let within = if parent.watch_namespaces.is_empty() {
        String::new()
    } else {
        format!(" in {}", parent.watch_namespaces.join(", "))
    };
    let labels = labelled(&parent.selector);
    let annotations = labelled(&parent.annotation_selector).replacen("labelled", "annotated", 1);
    let words = format!(
        "{verb} {kind} ({}){within}{labels}{annotations}",
        parent.api_version
    );
    let danger = danger_of_reading(&parent.group_kind());
    let mut all = vec![Access::new(words, &[danger])];

    let danger_of_labelling = parent
        .group_kind()
        .is_namespace()
        .then_some("a Namespace's labels decide which policies apply in it");
    for key in &parent.allow_labels {
        let words = format!("label its {kind} with {key}");
        all.push(Access::new(words, &[danger_of_labelling]));
    }
    for key in &parent.allow_annotations {
        all.push(Access::new(format!("annotate its {kind} with {key}"), &[]));
    }
    for name in &parent.allow_conditions {
        let words = format!("set the condition {name} on its {kind}");
        let danger = (name == "Ready").then_some("the kind's own controller may set it too");
        all.push(Access::new(words, &[danger]));
    }
    if parent.allow_delete {
        let danger = (parent.role == Role::Decorate).then_some("the kind is someone else's");
        all.push(Access::new(format!("delete its {kind}"), &[danger]));
    }
    all
}

fn child_access(rule: &ChildRule, kinds: &dyn View) -> Access {
    let (objects, danger_of_reach) = reach(
        &rule.api_version,
        &rule.kind,
        &rule.namespaces,
        &rule.names,
        kinds,
    );
    let adopts = rule.adoption != Adoption::Never;
    let verb = if adopts { "write and adopt" } else { "write" };
    let prunes_data = rule.group_kind().holds_data() && !rule.confirms_prunes();
    let dangers = [
        danger_of_writing(&rule.group_kind()),
        prunes_data.then_some("prune: Auto deletes data with no confirmation"),
        danger_of_reach,
        adopts.then_some("it can take over, and then delete, what others made"),
    ];
    Access::new(format!("{verb} {objects}"), &dangers)
}

fn read_access(rule: &ReadRule, kinds: &dyn View) -> Access {
    let (objects, danger_of_reach) = reach(
        &rule.api_version,
        &rule.kind,
        &rule.namespaces,
        &rule.names,
        kinds,
    );
    Access::new(
        format!("read {objects}{}", labelled(&rule.selector)),
        &[danger_of_reading(&rule.group_kind()), danger_of_reach],
    )
}

fn patch_access(rule: &PatchRule, kinds: &dyn View) -> Access {
    let (objects, danger_of_reach) = reach(
        &rule.api_version,
        &rule.kind,
        &rule.namespaces,
        &rule.names,
        kinds,
    );
    let is_harmless = |field: &String| {
        [
            "/metadata/annotations",
            "/spec/replicas",
            "/spec/suspend",
            "/spec/template/metadata/annotations",
            "/status",
        ]
        .iter()
        .any(|it| field == it || field.starts_with(&format!("{it}/")))
    };
    let kind = rule.targets().group_kind();
    let dangers = [
        danger_of_writing(&kind).filter(|_| !rule.fields.iter().all(is_harmless)),
        rule.reaches("/metadata/labels")
            .then_some("labels decide which selectors and policies match"),
        rule.reaches("/spec/replicas")
            .then_some("it can stop what others run"),
        rule.reaches("/spec/template")
            .then_some("it can restart what others run"),
        danger_of_reach,
    ];
    let (fields, labels) = (rule.fields.join(", "), labelled(&rule.selector));
    Access::new(format!("patch {fields} of {objects}{labels}"), &dangers)
}

/// Why a glob lets a parent reach what another namespace's parent has made, if it does.
fn danger_of_path(glob: &str) -> Option<&'static str> {
    // A namespace's name can have a hyphen, but no dot.
    let is_in_name = |it: char| it.is_alphanumeric() || "-*{}".contains(it);
    let is_delimited = |(before, after): (&str, &str)| {
        let before = before.rsplit(|it| !is_in_name(it)).next();
        let after = after.split(|it| !is_in_name(it)).next();
        !before
            .into_iter()
            .chain(after)
            .any(|it| it.contains(['*', '{']))
    };
    match glob.split_once("{namespace}") {
        None if glob.contains(['*', '{']) => {
            Some("the parents of every namespace reach the same paths")
        }
        Some(parts) if !is_delimited(parts) => {
            Some("a namespace with a longer name has paths that match too")
        }
        _ => None,
    }
}

fn endpoint_access(endpoint: &Endpoint) -> Vec<Access> {
    let name = &endpoint.name;
    let mut methods = endpoint.methods.clone();
    methods.sort();
    let methods = Vec::from_iter(methods.into_iter().map(Method::as_str)).join(", ");

    let mut all = Vec::new();
    for path in &endpoint.paths {
        let words = format!("{methods} {path} at the endpoint {name}");
        all.push(Access::new(words, &[danger_of_path(path)]));
    }
    if let Some(path) = endpoint
        .login_check
        .as_ref()
        .filter(|_| !endpoint.paths.is_empty())
    {
        let words = format!("have the host try the login with GET {path} at the endpoint {name}");
        all.push(Access::new(words, &[]));
    }
    if endpoint.methods.contains(&Method::Delete) && !endpoint.paths.is_empty() {
        let danger = "it can delete data outside the cluster";
        all.push(Access::new(
            format!("delete at the endpoint {name}"),
            &[Some(danger)],
        ));
    }
    for header in &endpoint.allow_headers {
        let danger = "a header may choose another user or tenant";
        all.push(Access::new(
            format!("set the header {header} at the endpoint {name}"),
            &[Some(danger)],
        ));
    }
    if endpoint.adoption != Adoption::Never {
        let danger = "it can take over, and then delete, what others made";
        all.push(Access::new(
            format!("adopt what exists at the endpoint {name}"),
            &[Some(danger)],
        ));
    }
    if !endpoint.confirms_prunes() {
        let danger = "prune: Auto deletes data with no confirmation";
        all.push(Access::new(
            format!("prune at the endpoint {name}"),
            &[Some(danger)],
        ));
    }
    all
}

fn policy_access(matches: &Match, mutating: bool) -> Vec<Access> {
    let verb = if mutating {
        "judge and change"
    } else {
        "judge"
    };
    let objects = labelled(&matches.object_selector);
    let namespaces = labelled(&matches.namespace_selector).replacen(", ", ", in namespaces ", 1);

    let conditions: String = matches
        .match_conditions
        .iter()
        .map(|condition| format!(", if {}", condition.expression))
        .collect();

    let mut all = Vec::new();
    for rule in &matches.rules {
        let verb = if rule.advisory { "warn about" } else { verb };
        let groups: Vec<_> = rule
            .api_groups
            .iter()
            .map(|group| if group.is_empty() { "core" } else { group })
            .collect();
        let versions = if rule.api_versions == ["*"] {
            String::new()
        } else {
            format!("; {}", rule.api_versions.join(", "))
        };
        let words = format!(
            "{verb} {} of {} ({}{versions}){objects}{namespaces}{conditions}",
            rule.operations.join(", "),
            rule.resources.join(", "),
            groups.join(", ")
        );

        let covers_secrets = |name: &String| name == "secrets" || name.starts_with('*');
        let sees_secrets = rule.resources.iter().any(covers_secrets)
            && groups.iter().any(|group| ["core", "*"].contains(group));
        let dangers = [
            sees_secrets.then_some("it can read Secrets"),
            (mutating && !rule.advisory).then_some("it can change what others write"),
        ];
        all.push(Access::new(words, &dangers));
    }
    if matches.pod_templates {
        all.push(Access::new(
            "judge the Pod templates of workloads".into(),
            &[],
        ));
    }
    all
}

fn rbac_access(rule: &PolicyRule) -> Access {
    let list = |names: &Option<Vec<String>>| names.as_deref().unwrap_or_default().join(", ");
    let named = match &rule.resource_names {
        Some(names) => format!(" named {}", names.join(", ")),
        None => String::new(),
    };
    let words = format!(
        "{} {}{} ({}){named}, cluster-wide",
        rule.verbs.join(", "),
        list(&rule.resources),
        list(&rule.non_resource_urls),
        list(&rule.api_groups)
    );
    let danger = "rbacRules: rights beyond those that the grant implies";
    Access::new(words, &[Some(danger)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_dangerous_unless_it_keeps_namespaces_apart() {
        for glob in [
            "/q/{namespace}/*",
            "/q/*/{namespace}.*",
            "/q/team-{namespace}",
            "/whoami",
        ] {
            assert_eq!(danger_of_path(glob), None, "{glob}");
        }
        for glob in [
            "/q/*",
            "/q/{name}",
            "/q/{namespace}-*",
            "/q/*-{namespace}",
            "/q/{name}-{namespace}",
        ] {
            assert!(danger_of_path(glob).is_some(), "{glob}");
        }
    }
}
