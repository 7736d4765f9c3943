//! Puts into the cluster, and takes out again, what `install` has worked out.

use anyhow::{Context, Result, bail, ensure};
use oarlock_core::{
    api::{self, Description},
    model::{GroupKind, Snapshot},
};
use oarlock_kube::{Api, Resource};
use oarlock_manifests::install::{PARTS, Request};
use serde_json::{Value, json};

use super::{
    apply::{address, apply_all},
    crd,
    output::{YELLOW, paint},
    target::Target,
};

/// The scopes and plurals of the kinds in a grant.
pub async fn discover_kinds(api: &Api, plugin: &Description, resource: &Value) -> Result<Snapshot> {
    let (mut kinds, granted) = (Snapshot::knowing(plugin), Request::granted_by(resource));
    let retired: Vec<api::ChildRule> =
        serde_json::from_value(resource["status"]["childKinds"].clone()).unwrap_or_default();
    let parent = granted
        .parent
        .iter()
        .filter(|_| plugin.crd.is_none())
        .map(|it| (&it.api_version, &it.kind, true));
    let children = granted
        .children
        .iter()
        .chain(&retired)
        .map(|it| (&it.api_version, &it.kind, false));
    for (version, kind, is_parent) in parent.chain(children).chain(
        granted
            .reads
            .iter()
            .map(|it| (&it.api_version, &it.kind, false)),
    ) {
        match api.find(version, kind).await? {
            Some(found) => {
                kinds.scopes.insert(found.kind.clone(), found.namespaced);
                kinds
                    .plurals
                    .insert(found.kind.clone(), found.plural.clone());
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
                crd::apply(api, &object).await?
            }
            note!("installed {}", address(&object)?.1);
        }
    }
    Ok(())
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
    let modules = [
        &resource["spec"],
        &status["current"],
        &status["candidate"],
        &status["previous"],
    ]
    .map(|it| &it["plugin"]["configMap"]["name"]);
    let kept = needed
        .iter()
        .map(|object| Ok(address(object)?.1))
        .collect::<Result<Vec<_>>>()?;
    let mut removed = 0;
    for (version, kind, namespaced) in PARTS {
        let (resource, labels) = (
            Resource::known(version, kind, namespaced),
            format!("{}={}", target.label(), target.name),
        );
        for object in api
            .list(
                &resource,
                if version == "v1" { host_namespace } else { "" },
                &labels,
            )
            .await?
        {
            if !kept.contains(&object.key) && !modules.iter().any(|name| **name == *object.key.name)
            {
                api.delete(&resource, &object.key, Some(&object))
                    .await
                    .with_context(|| format!("{} cannot be deleted", object.key))?;
                removed += 1;
            }
        }
    }
    Ok(removed)
}
