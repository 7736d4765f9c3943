//! What `load --dry-run` needs in order to print manifests that are safe to keep in Git.

use std::path::Path;

use anyhow::{Context, Result};
use oarlock_core::model::fields::items;
use serde_json::{Value, json};

use super::{Draft, ResourceName, request::add_missing};
use crate::{
    crd::{extended, merged, versions},
    files,
    module::PARTS_LABEL,
};

/// Marks a printed CRD that has only its storage version, because the others need a converter and the
/// host adds them. The next `load --dry-run` reads the mark, since the converter stays in use even
/// after an undo to a plugin that has none.
const CONVERTED: &str = "oarlock.dev/converted";

/// The output of an earlier `load --dry-run`, which may have been edited since.
pub struct Base {
    /// The WasmController or WasmPolicy.
    pub resource: Draft,
    objects: Vec<Value>,
}

impl Base {
    pub fn read(path: &Path, target: &ResourceName) -> Result<Self> {
        let mut objects = Vec::new();
        for document in files::objects(&[path.to_owned()], false, &mut Vec::new())? {
            document.object()?;
            objects.push(document.value);
        }
        let is_target = |object: &&Value| {
            object["kind"] == target.kind() && object["metadata"]["name"] == *target.name
        };
        let resource = objects.iter().find(is_target).cloned().with_context(|| {
            format!(
                "{} has no {} named {}; give it the last output of `load --dry-run`, and write the next to another file",
                path.display(),
                target.kind(),
                target.name,
            )
        })?;
        let resource = Draft::parse(target.plugin_type, resource)
            .with_context(|| path.display().to_string())?;
        Ok(Self { resource, objects })
    }

    /// The object in the base that has the same kind and name as this one.
    pub fn counterpart(&self, object: &Value) -> Option<&Value> {
        let is_same = |other: &&Value| {
            other["kind"] == object["kind"]
                && other["metadata"]["name"] == object["metadata"]["name"]
        };
        self.objects.iter().find(is_same)
    }

    /// The ConfigMaps that `load` printed for this target's modules.
    pub fn modules(&self, target: &ResourceName) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(|object| {
            let labels = &object["metadata"]["labels"];
            object["kind"] == "ConfigMap"
                && (labels[target.label()] == *target.name || labels[PARTS_LABEL].is_string())
        })
    }
}

/// Returns the CRD to print, given the plugin's `own` and the one in the `base`. While the rollout is
/// pending, that is the base's CRD with only the additions, so that applying it changes no parent.
/// `converts` says whether the plugin has a converter.
pub fn crd_to_print(
    own: &Value,
    base: Option<&Value>,
    converts: bool,
    is_pending: bool,
) -> Result<Value> {
    let converts =
        converts || base.is_some_and(|it| it["metadata"]["annotations"][CONVERTED] == "true");
    let mut crd = match base {
        Some(base) if is_pending => extended(own, base, converts)?,
        Some(base) => {
            let mut crd = merged(own, base, converts)?;
            crd["metadata"] = base["metadata"].clone();
            crd
        }
        None => own.clone(),
    };
    if converts {
        versions::keep_only_storage(&mut crd);
        crd["metadata"]["annotations"][CONVERTED] = "true".into();
    }
    Ok(crd)
}

/// Tells Flux and Argo CD never to prune the CRD, which would delete every parent. If the host manages
/// it, Flux is also told only to create it, since applying it again would undo the host's changes.
pub fn protect(crd: &mut Value, is_managed: bool) {
    let mut marks = vec![
        (
            "argocd.argoproj.io/sync-options",
            "Prune=false,Delete=false",
        ),
        ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ];
    if is_managed {
        marks.push(("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent"));
    }
    for (name, value) in marks {
        let annotation = &mut crd["metadata"]["annotations"][name];
        if annotation.is_null() {
            *annotation = json!(value);
        }
    }
}

/// Joins the rules of a role that differ only in their resources, or only in their verbs. The role allows the same as
/// before. Any other object is left as it is.
pub fn join_rules(object: &mut Value) {
    let Some(rules) = object.get_mut("rules").and_then(Value::as_array_mut) else {
        return;
    };
    for field in ["verbs", "resources"] {
        let without_field = |rule: &Value| {
            let mut rule = rule.clone();
            rule[field].take().is_array().then_some(rule)
        };
        for rule in std::mem::take(rules) {
            let rest = without_field(&rule);
            let same = rules
                .iter_mut()
                .find(|it| rest.is_some() && without_field(it) == rest);
            match same.and_then(|it| it[field].as_array_mut()) {
                Some(list) => add_missing(list, &Vec::from_iter(items(&rule[field]).cloned())),
                None => rules.push(rule),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_joined_only_where_that_allows_nothing_more() {
        let rule = |resources: &[&str], verbs: &[&str]| json!({"apiGroups": [""], "resources": resources, "verbs": verbs});
        let mut named = rule(&["secrets"], &["get"]);
        named["resourceNames"] = json!(["one"]);
        let mut role = json!({"rules": [
            rule(&["pods"], &["get"]),
            rule(&["services"], &["get"]),
            rule(&["events"], &["get"]),
            rule(&["events"], &["create"]),
            named,
        ]});
        join_rules(&mut role);
        let joined = [
            rule(&["pods", "services"], &["get"]),
            rule(&["events"], &["get", "create"]),
            named,
        ];
        assert_eq!(role["rules"], json!(joined));
    }
}
