//! Puts into the cluster, and takes out again, what `install` has worked out.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    install::{PARTS, Request},
    output::{YELLOW, paint},
    target::{MANAGER, POLL, Target},
};
use crate::{
    api::{self, Description},
    cluster::{Api, Patch, Resource},
    model::{GroupKind, Health, Object, ObjectKey, Snapshot},
};

const OPEN: &str = "x-kubernetes-preserve-unknown-fields";

/// The scopes and plurals of the kinds in a grant.
pub async fn discover_kinds(api: &Api, plugin: &Description, resource: &Value) -> Result<Snapshot> {
    let (mut kinds, granted) = (Snapshot::knowing(plugin), Request::granted_by(resource));
    let retired: Vec<api::ChildRule> =
        serde_json::from_value(resource["status"]["childKinds"].clone()).unwrap_or_default();
    let parent =
        granted.parent.iter().filter(|_| plugin.crd.is_none()).map(|it| (&it.api_version, &it.kind, true));
    let children = granted.children.iter().chain(&retired).map(|it| (&it.api_version, &it.kind, false));
    for (version, kind, is_parent) in
        parent.chain(children).chain(granted.reads.iter().map(|it| (&it.api_version, &it.kind, false)))
    {
        match api.find(version, kind).await? {
            Some(found) => {
                kinds.scopes.insert(found.kind.clone(), found.namespaced);
                kinds.plurals.insert(found.kind.clone(), found.plural.clone());
            }
            None if is_parent => bail!(
                "the cluster serves no {kind} in {version}, and the plugin brings no CRD for it; install that first"
            ),
            None if kinds.plurals.contains_key(&GroupKind::new(version, kind)) => {}
            None => note!(
                "{}",
                paint(
                    YELLOW,
                    format!(
                        "the cluster serves no {kind} in {version} yet; load again once it does, if its plural is unusual"
                    )
                )
            ),
        }
    }
    Ok(kinds)
}

fn address(object: &Value) -> Result<(Resource, ObjectKey)> {
    let object = Object::parse(object.clone())?;
    Ok((
        Resource::known(&object.api_version, &object.key.kind.kind, !object.key.namespace.is_empty()),
        object.key.clone(),
    ))
}

/// What the caller may not look at is taken to be there.
async fn is_missing(api: &Api, object: &Value) -> Result<bool> {
    let (resource, key) = address(object)?;
    match api.get(&resource, &key).await {
        Err(error) if error.code == 403 => Ok(false),
        found => Ok(found?.is_none()),
    }
}

fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub async fn check_namespaces(api: &Api, objects: &[Value], host_namespace: &str) -> Result<()> {
    for name in objects
        .iter()
        .filter_map(|object| object["metadata"]["namespace"].as_str())
        .filter(|name| *name != host_namespace)
    {
        ensure!(
            !is_missing(api, &namespace(name)).await?,
            "the grant names the namespace {name}, which does not exist; run `kubectl create namespace {name}` first"
        );
    }
    Ok(())
}

/// Installs Oarlock's CRDs and namespace where they are missing.
pub async fn prepare(api: &Api, host_namespace: &str) -> Result<()> {
    for object in api::crds().into_iter().chain([namespace(host_namespace)]) {
        if is_missing(api, &object).await? {
            if object["kind"] == "Namespace" {
                apply_all(api, [&object]).await?
            } else {
                apply_crd(api, &object).await?
            }
            note!("installed {}", address(&object)?.1);
        }
    }
    Ok(())
}

pub async fn apply_all(api: &Api, objects: impl IntoIterator<Item = &Value>) -> Result<()> {
    for object in objects {
        let (resource, key) = address(object)?;
        api.patch(&resource, &key, MANAGER, Patch::Apply(object))
            .await
            .with_context(|| format!("{key} cannot be applied"))?;
    }
    Ok(())
}

/// Whether applying it would change a CRD that `load` did not make.
pub async fn takes_over(api: &Api, crd: &Value) -> Result<bool> {
    let ((resource, key), mut crd) = (address(crd)?, crd.clone());
    let Some(live) = api.get(&resource, &key).await? else { return Ok(false) };
    if live["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|entry| entry["manager"] == MANAGER)
    {
        return Ok(false);
    }
    keep_versions(&mut crd["spec"]["versions"], &live["spec"]["versions"]);
    let applied = api
        .patch(&resource, &key, MANAGER, Patch::DryApply(&crd))
        .await
        .with_context(|| format!("{key} cannot be applied"))?;
    Ok(applied["spec"] != live["spec"])
}

/// Returns once the kind is served. Fields that the live CRD has stay: the revision that still serves
/// may need them, and the API server would drop their values.
pub async fn apply_crd(api: &Api, crd: &Value) -> Result<()> {
    let ((resource, key), mut crd) = (address(crd)?, crd.clone());
    if let Some(live) = api.get(&resource, &key).await? {
        keep_versions(&mut crd["spec"]["versions"], &live["spec"]["versions"]);
    }
    apply_all(api, [&crd]).await?;
    let spec = &crd["spec"];
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (version, kind) = (
        format!("{}/{}", text(&spec["group"]), text(&spec["versions"][0]["name"])),
        text(&spec["names"]["kind"]),
    );
    let served = async {
        loop {
            match api.get(&resource, &key).await?.map(|live| Health::of(&key.kind, &live)) {
                Some(Health::Failed(cause)) => bail!("{key} is not accepted: {cause}"),
                Some(Health::Ready)
                    if spec["versions"][0]["served"] != true
                        || api.discover(&version, &kind).await?.is_some() =>
                {
                    return Ok(());
                }
                _ => tokio::time::sleep(POLL).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), served)
        .await
        .with_context(|| format!("{key} is not established"))?
}

fn keep_versions(versions: &mut Value, live: &Value) {
    let Some(versions) = versions.as_array_mut() else { return };
    for live in live.as_array().into_iter().flatten() {
        match versions.iter_mut().find(|version| version["name"] == live["name"]) {
            Some(version) => {
                keep_fields(&mut version["schema"]["openAPIV3Schema"], &live["schema"]["openAPIV3Schema"])
            }
            None => {
                let mut older = live.clone();
                older["storage"] = false.into();
                versions.push(older);
            }
        }
    }
}

fn keep_fields(schema: &mut Value, live: &Value) {
    // A schema has either named fields or a map's values, so between the two only an open one keeps both.
    if schema["type"] == "object" && live["type"] == "object" {
        let has = |schema: &Value, keyword: &str| !schema[keyword].is_null();
        let is_open =
            live[OPEN] == true || (has(live, "additionalProperties") && !has(schema, "additionalProperties"));
        if is_open {
            schema[OPEN] = true.into();
        }
        if has(live, "properties") && !has(schema, "properties") && !has(schema, "additionalProperties") {
            schema["properties"] = json!({});
        }
    }
    if let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        for (name, live) in live["properties"].as_object().into_iter().flatten() {
            keep_fields(fields.entry(name).or_insert_with(|| live.clone()), live);
        }
    }
    for part in ["items", "additionalProperties"] {
        schema.get_mut(part).into_iter().for_each(|below| keep_fields(below, &live[part]));
    }
}

/// Deletes what `load` made for the target, except what is `needed` and the modules that `resource`
/// names. Returns how many objects that was.
pub async fn remove_parts(
    api: &Api,
    target: &Target,
    host_namespace: &str,
    needed: &[Value],
    resource: &Value,
) -> Result<usize> {
    let status = &resource["status"];
    let modules = [&resource["spec"], &status["current"], &status["candidate"], &status["previous"]]
        .map(|it| &it["plugin"]["configMap"]["name"]);
    let kept = needed.iter().map(|object| Ok(address(object)?.1)).collect::<Result<Vec<_>>>()?;
    let mut removed = 0;
    for (version, kind, namespaced) in PARTS {
        let (resource, labels) =
            (Resource::known(version, kind, namespaced), format!("{}={}", target.label(), target.name));
        for object in api.list(&resource, if version == "v1" { host_namespace } else { "" }, &labels).await? {
            if !kept.contains(&object.key) && !modules.iter().any(|name| **name == *object.key.name) {
                api.delete(&resource, &object.key, Some(&object))
                    .await
                    .with_context(|| format!("{} cannot be deleted", object.key))?;
                removed += 1;
            }
        }
    }
    Ok(removed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_schema_keeps_room_for_all_that_the_live_one_can_hold() {
        let object = |fields: Value| json!({"type": "object", "properties": fields});
        let (open, text) = (json!({"type": "object", OPEN: true}), json!({"type": "string"}));
        let live = object(json!({"dropped": text, "free": open, "typed": object(json!({"a": text}))}));
        let mut schema = object(json!({"free": object(json!({"b": text})), "typed": {"type": "object"}}));
        keep_fields(&mut schema, &live);
        let fields = &schema["properties"];
        assert_eq!(
            json!([fields["dropped"], fields["free"][OPEN], fields["typed"]["properties"]["a"]]),
            json!([text, true, text])
        );
    }
}
