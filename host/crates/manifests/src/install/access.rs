//! A request or a grant in words, with what is dangerous in it marked.

use oarlock_core::{
    api::{Adoption, Role},
    model::{GroupKind, Selector, View},
};
use serde::Serialize;

use super::Request;

#[derive(Clone, PartialEq, Serialize)]
pub struct Access {
    pub access: String,
    pub dangers: Vec<&'static str>,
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

/// The words for where a rule reaches, and whether that is wide.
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
    let danger = match () {
        () if namespaces
            .iter()
            .any(|pattern| pattern.starts_with("kube-") || pattern.starts_with("oarlock")) =>
        {
            Some("it reaches a system namespace")
        }
        () if namespaces
            .iter()
            .any(|pattern| pattern.contains(['*', '?'])) =>
        {
            Some("wide namespaces: it reaches every one that matches")
        }
        () => None,
    };
    (format!("{what} in {}", places.join(", ")), danger)
}

fn labelled(selector: impl Into<Selector>) -> String {
    Some(selector.into())
        .filter(|selector| !selector.is_empty())
        .map(|selector| format!(", labelled {selector}"))
        .unwrap_or_default()
}

pub fn access(request: &Request, kinds: &dyn View) -> Vec<Access> {
    let mut all = Vec::new();
    let mut add = |access: String, dangers: &[Option<&'static str>]| {
        all.push(Access {
            access,
            dangers: dangers.iter().flatten().copied().collect(),
        })
    };
    let reading = |kind: GroupKind| kind.is_secret().then_some("it can read Secrets");
    if let Some(parent) = &request.parent {
        let (verb, kind) = (
            if parent.role == Role::Own {
                "own"
            } else {
                "decorate"
            },
            &parent.kind,
        );
        let within = if parent.watch_namespaces.is_empty() {
            String::new()
        } else {
            format!(" in {}", parent.watch_namespaces.join(", "))
        };
        add(
            format!(
                "{verb} {kind} ({}){within}{}",
                parent.api_version,
                labelled(&parent.selector)
            ),
            &[reading(parent.group_kind())],
        );
        let steers = parent
            .group_kind()
            .is_namespace()
            .then_some("a Namespace's labels decide which policies apply in it");
        parent
            .allow_labels
            .iter()
            .for_each(|key| add(format!("label its {kind} with {key}"), &[steers]));
        parent
            .allow_annotations
            .iter()
            .for_each(|key| add(format!("annotate its {kind} with {key}"), &[]));
        parent.allow_delete.then(|| {
            add(
                format!("delete its {kind}"),
                &[(parent.role == Role::Decorate).then_some("the kind is someone else's")],
            )
        });
    }
    for rule in &request.children {
        let ((words, wide), adopts) = (
            reach(
                &rule.api_version,
                &rule.kind,
                &rule.namespaces,
                &rule.names,
                kinds,
            ),
            rule.adoption != Adoption::Never,
        );
        let dangers = [
            danger_of_writing(&rule.group_kind()),
            wide,
            adopts.then_some("it can take over, and then delete, what others made"),
        ];
        add(
            format!(
                "{} {words}",
                if adopts { "write and adopt" } else { "write" }
            ),
            &dangers,
        );
    }
    for rule in &request.reads {
        let (words, wide) = reach(
            &rule.api_version,
            &rule.kind,
            &rule.namespaces,
            &rule.names,
            kinds,
        );
        add(
            format!("read {words}{}", labelled(&rule.selector)),
            &[reading(rule.group_kind()), wide],
        );
    }
    for (matches, rule) in request
        .matches
        .iter()
        .flat_map(|matches| matches.rules.iter().map(move |rule| (matches, rule)))
    {
        let groups: Vec<_> = rule
            .api_groups
            .iter()
            .map(|group| if group.is_empty() { "core" } else { group })
            .collect();
        let sees_secrets = rule
            .resources
            .iter()
            .any(|it| it == "secrets" || it.starts_with('*'))
            && groups.iter().any(|it| ["core", "*"].contains(it));
        let versions = if rule.api_versions == ["*"] {
            String::new()
        } else {
            format!("; {}", rule.api_versions.join(", "))
        };
        let (objects, namespaces) = (
            labelled(&matches.object_selector),
            labelled(&matches.namespace_selector).replacen(", ", ", in namespaces ", 1),
        );
        let words = format!(
            "{} of {} ({}{versions}){objects}{namespaces}",
            rule.operations.join(", "),
            rule.resources.join(", "),
            groups.join(", ")
        );
        let dangers = [
            sees_secrets.then_some("it can read Secrets"),
            request
                .mutating
                .then_some("it can change what others write"),
        ];
        add(
            format!(
                "{} {words}",
                if request.mutating {
                    "judge and change"
                } else {
                    "judge"
                }
            ),
            &dangers,
        );
    }
    for rule in &request.rbac_rules {
        let list = |names: &Option<Vec<String>>| {
            names
                .iter()
                .flatten()
                .cloned()
                .collect::<Vec<_>>()
                .join(", ")
        };
        let named = rule
            .resource_names
            .as_ref()
            .map(|names| format!(" named {}", names.join(", ")))
            .unwrap_or_default();
        let words = format!(
            "{} {}{} ({}){named}, cluster-wide",
            rule.verbs.join(", "),
            list(&rule.resources),
            list(&rule.non_resource_urls),
            list(&rule.api_groups)
        );
        add(
            words,
            &[Some(
                "rbacRules: rights beyond those that the grant implies",
            )],
        );
    }
    all
}
