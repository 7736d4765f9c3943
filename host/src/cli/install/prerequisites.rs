//! The cluster requests with which `load` and `unload` check, create and delete what a plugin
//! needs. `oarlock_manifests::install` builds the objects.

use anyhow::{Context, Result, bail, ensure};
use oarlock_core::{
    api,
    api::Description,
    model::{GroupKind, Managed, Snapshot},
};
use oarlock_kube::{Api, Resource};
use oarlock_manifests::{
    crd::missing_fields,
    description::own_kinds,
    install::{Draft, INSTALLED_KINDS},
};
use serde_json::{Value, json};

use crate::{
    cli::{
        install::{
            apply::{address, apply_all},
            crd,
        },
        target::Target,
    },
    output::warn,
};

/// Looks up the scope and the plural of each kind in the grant, which RBAC rules depend on.
pub async fn discover_kinds(api: &Api, plugin: &Description, resource: &Draft) -> Result<Snapshot> {
    let (kinds, unserved) = look_up_kinds(api, plugin, resource).await?;
    if !unserved.is_empty() {
        warn(format!(
            "the cluster serves no {} yet; load again once it does, if its plural is unusual",
            unserved.join(", and no ")
        ));
    }
    Ok(kinds)
}

/// Like [`discover_kinds`], but instead of warning of the kinds that are not served, it also returns their names.
pub async fn look_up_kinds(
    api: &Api,
    plugin: &Description,
    resource: &Draft,
) -> Result<(Snapshot, Vec<String>)> {
    let mut kinds = own_kinds(plugin)?;
    let granted = &resource.spec;

    // If the plugin brings a CRD, the parent kind is known from that and need not be served yet.
    let mut wanted = Vec::new();
    if plugin.crd.is_none()
        && let Some(parent) = &granted.parent
    {
        wanted.push((&parent.api_version, &parent.kind, true));
    }
    for rule in granted.children.iter().chain(&resource.recorded_children) {
        wanted.push((&rule.api_version, &rule.kind, false));
    }
    let is_left_over =
        |version: &str, kind: &str| plugin.is_left_over((version, kind), &resource.metadata);
    for rule in &granted.reads {
        wanted.push((&rule.api_version, &rule.kind, false));
    }

    for rule in &granted.patches {
        wanted.push((&rule.api_version, &rule.kind, false));
    }

    let mut unserved = Vec::new();
    for (version, kind, is_parent) in wanted {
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
            None if is_left_over(version, kind) => {}
            None => unserved.push(format!("{kind} in {version}")),
        }
    }
    unserved.sort();
    unserved.dedup();
    Ok((kinds, unserved))
}

/// An object that the user is forbidden to read is assumed to exist.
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

/// Fails if an object's namespace does not exist. The host's is exempt, since `prepare` creates it.
pub async fn check_namespaces(api: &Api, objects: &[Value], host_namespace: &str) -> Result<()> {
    let names = objects
        .iter()
        .filter_map(|object| object["metadata"]["namespace"].as_str())
        .filter(|name| *name != host_namespace);
    for name in names {
        ensure!(
            !is_missing(api, &namespace(name)).await?,
            "the grant names the namespace {name}, which does not exist; run `kubectl create namespace {name}` first"
        );
    }
    Ok(())
}

/// Installs Oarlock's namespace and CRDs where they are missing. It also replaces the CRDs of an
/// earlier release, which would drop the fields that they lack.
pub async fn prepare(api: &Api, host_namespace: &str) -> Result<()> {
    for crd in api::crds() {
        let (resource, key) = address(&crd)?;
        let live = match api.get(&resource, &key).await {
            Err(error) if error.code == 403 => continue,
            live => live?.unwrap_or_default(),
        };
        let [wanted, found] = [&crd, &live].map(|it| api::schema_of(it, api::API_VERSION));
        if missing_fields(wanted, found).is_empty() {
            continue;
        }
        crd::apply(api, &crd).await?;
        if live.is_null() {
            note!("installed {key}");
        } else {
            // Nothing shows when the API server has begun to use a changed CRD.
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            note!("updated {key}");
        }
    }

    let namespace = namespace(host_namespace);
    if is_missing(api, &namespace).await? {
        apply_all(api, [&namespace]).await?;
        note!("installed {}", address(&namespace)?.1);
    }
    Ok(())
}

/// Whether the resource's spec or status takes a module from the ConfigMap with this name.
pub fn takes_module_from(resource: &Managed, config_map: &str) -> bool {
    resource
        .sources()
        .into_iter()
        .any(|source| source.config_map.is_some_and(|it| it.name == config_map))
}

/// Deletes the objects that `load` made for the target, and returns how many it deleted. It keeps those in `needed`,
/// and the ConfigMaps of the modules that `resource` names in its spec or status. `resource` is `None` if the target
/// has been deleted. It stops as soon as the live resource has another spec, since what someone else has loaded needs
/// objects of its own.
pub async fn prune_installed(
    api: &Api,
    target: &Target,
    host_namespace: &str,
    needed: &[Value],
    resource: Option<&Managed>,
) -> Result<usize> {
    let kept = needed
        .iter()
        .map(|object| Ok(address(object)?.1))
        .collect::<Result<Vec<_>>>()?;

    let mut removed = 0;
    for (version, kind, namespaced) in INSTALLED_KINDS {
        let installed = Resource::known(version, kind, namespaced);
        let labels = format!("{}={}", target.label(), target.name);
        // Service accounts and ConfigMaps are in the host's namespace. RBAC can be in any.
        let namespace = if version == "v1" { host_namespace } else { "" };
        for object in api.list(&installed, namespace, &labels).await? {
            let is_module_in_use =
                resource.is_some_and(|it| takes_module_from(it, &object.key.name));
            if !kept.contains(&object.key) && !is_module_in_use {
                let live = target.get(api).await?;
                if live.is_some_and(|live| resource.is_none_or(|it| !it.has_spec_of(&live))) {
                    return Ok(removed);
                }
                api.delete(&installed, &object.key, Some(&object))
                    .await
                    .with_context(|| format!("{} cannot be deleted", object.key))?;
                removed += 1;
            }
        }
    }
    Ok(removed)
}
