//! Reads what a plugin's `describe` returns, including the parts that are YAML.

use anyhow::{Context, Result, bail, ensure};
use oarlock_core::{
    api::{Description, GROUP},
    model::{GroupKind, Snapshot, fields::items, text},
};
use serde_json::{Map, Value, json};

use crate::files;

/// The cause that a plugin gives for having no description, as `helm.wasm` does while it has no chart.
#[derive(Debug)]
pub struct Declined(String);

impl std::fmt::Display for Declined {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Declined {}

pub fn parse(json: &str) -> Result<Description> {
    const MALFORMED: &str = "what its describe returns is malformed";
    let mut fields: Map<String, Value> = serde_json::from_str(json)
        .context("it is not a JSON object")
        .context(MALFORMED)?;
    if let Some(Value::String(cause)) = fields.get("error") {
        bail!(Declined(text::clipped(cause, 4096)));
    }
    parse_crd(&mut fields).context(MALFORMED)?;
    Description::from_fields(fields).context(MALFORMED)
}

/// Parses a `crd` that is given as text, as controller-gen writes it. Its stored version is then the
/// default for `parent`.
fn parse_crd(fields: &mut Map<String, Value>) -> Result<()> {
    let Some(Value::String(yaml)) = fields.get("crd") else {
        return Ok(());
    };
    let mut documents = files::documents_in("crd", yaml)?;
    ensure!(documents.len() == 1, "its crd must be one YAML document");
    let crd = documents.remove(0).value;

    let spec = &crd["spec"];
    let stored = items(&spec["versions"]).find(|version| version["storage"] == true);
    let version = stored.and_then(|version| version["name"].as_str());
    let (group, version) = spec["group"]
        .as_str()
        .zip(version)
        .context("its crd has no group, or no version with `storage: true`")?;
    let parent = json!({"apiVersion": format!("{group}/{version}"), "kind": spec["names"]["kind"]});
    fields.entry("parent").or_insert(parent);
    fields.insert("crd".into(), crd);
    Ok(())
}

/// The CRDs that the plugin brings for its children. `load` creates them with the user's own rights,
/// so any other kind is refused.
pub fn child_crds(description: &Description) -> Result<Vec<Value>> {
    let mut crds: Vec<Value> = Vec::new();
    for yaml in &description.child_crds {
        for document in files::documents_in("the plugin's childCrds", yaml)? {
            let key = document.object()?.key.clone();
            let crd = document.value;
            ensure!(
                key.kind.is_crd() && crd["apiVersion"] == "apiextensions.k8s.io/v1",
                "the plugin brings {key} among its CRDs, which is no CustomResourceDefinition of apiextensions.k8s.io/v1"
            );
            ensure!(
                crd["spec"]["group"] != GROUP,
                "the plugin brings {key}, and {GROUP} kinds are Oarlock's own"
            );
            check_child_crd_name(&key.name).with_context(|| format!("the plugin brings {key}"))?;
            if crds.iter().any(|it| it["metadata"]["name"] == *key.name) {
                continue;
            }

            let mut metadata = json!({"name": *key.name});
            for part in ["labels", "annotations"] {
                if crd["metadata"][part].is_object() {
                    metadata[part] = crd["metadata"][part].clone();
                }
            }
            crds.push(json!({
                "apiVersion": crd["apiVersion"],
                "kind": crd["kind"],
                "metadata": metadata,
                "spec": crd["spec"],
            }));
        }
    }
    Ok(crds)
}

/// Fails unless a plugin may be given a CRD with this name.
pub fn check_child_crd_name(name: &str) -> Result<()> {
    let is_valid = name.len() <= 253 && name.split('.').all(text::is_name_part);
    let parts = name.split_once('.').filter(|_| is_valid);
    let (_, group) = parts
        .context("the name of a CRD is its plural and its group, such as widgets.example.com")?;
    ensure!(group != GROUP, "{GROUP} kinds are Oarlock's own");
    Ok(())
}

/// An empty snapshot that knows the scope and the plural of each kind whose CRD the plugin brings.
pub fn own_kinds(description: &Description) -> Result<Snapshot> {
    let mut kinds = Snapshot::for_plugin(description);
    for crd in child_crds(description)? {
        let spec = &crd["spec"];
        let text_of = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let kind = GroupKind {
            group: text_of(&spec["group"]).into(),
            kind: text_of(&spec["names"]["kind"]).into(),
        };
        kinds
            .plurals
            .insert(kind.clone(), text_of(&spec["names"]["plural"]));
        kinds.scopes.insert(kind, spec["scope"] != "Cluster");
    }
    Ok(kinds)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CRD: &str = "---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.example.com}
spec:
  group: example.com
  names: {kind: Thing}
  versions: [{name: v1}, {name: v2, storage: true}]
";

    #[test]
    fn a_crd_in_yaml_gives_the_parent() {
        let description = parse(&json!({"name": "x", "crd": CRD}).to_string()).unwrap();
        assert_eq!(description.parent_version(), Some("example.com/v2"));
        assert_eq!(description.crd.unwrap()["spec"]["names"]["kind"], "Thing");
    }

    #[test]
    fn only_crds_may_come_as_child_crds_and_each_counts_once() {
        let brought = |texts: &[&str]| {
            child_crds(&parse(&json!({"name": "x", "childCrds": texts}).to_string()).unwrap())
        };
        assert_eq!(brought(&[CRD, CRD]).unwrap().len(), 1);
        let role =
            "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: a}}";
        let error = brought(&[role]).unwrap_err().to_string();
        assert!(error.contains("brings ClusterRole a"), "{error}");
    }
}
