//! Installs a CRD without taking anything away from the live one, or leaves it to the host.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use oarlock_core::{
    api::Role,
    guest::Guest,
    model::{
        Health, Object,
        fields::{holds, items},
    },
};
use oarlock_kube::{Api, Patch, Resource};
use oarlock_live::managed::controllers;
use oarlock_manifests::{
    crd::{merged, refuse_retyped_values, versions, with_both_types},
    install::Draft,
};
use serde_json::{Value, json};

use crate::cli::{
    follow::POLL,
    install::apply::{address, apply_all},
    target::MANAGER,
};

/// What `load` does about a plugin's CRD.
#[derive(Default)]
pub struct CrdPlan {
    /// The CRD that `load` itself applies. It is `None` if that is left to the host, which changes
    /// the CRD in step with the rollout, or to an administrator.
    pub to_apply: Option<Value>,
    /// Whether the load would change a CRD that someone else has installed.
    pub takes_over: bool,
}

/// Decides who changes the CRD, and sets `manageCrd` in `controller` if it is unset. Fails if the
/// plugin's CRD, `own`, would lose values that existing parents may have.
pub async fn plan(
    api: &Api,
    own: &Value,
    plugin: &dyn Guest,
    controller: &mut Draft,
) -> Result<CrdPlan> {
    let converts = plugin.converts();
    let allows_pins = controller.spec.rollout.is_some_and(|it| it.allow_pins);
    let (resource, key) = address(own)?;
    let live = api.get(&resource, &key).await?.unwrap_or_default();
    let name = controller.name();
    let has_other_converter = versions::converting_controller(&live).is_some_and(|it| it != name);
    let has_foreign_webhook = versions::has_foreign_webhook(&live, name);
    let parent = controller
        .spec
        .parent
        .as_mut()
        .context("it has no parent")?;
    let setting = parent.manage_crd;
    if setting.is_none() && has_other_converter {
        parent.manage_crd = Some(false);
    } else if setting.is_none() && !has_foreign_webhook && parent.role == Role::Own {
        parent.manage_crd = Some(true);
    }
    let is_managed = parent.manages_crd() && !has_foreign_webhook;

    // `load` creates a CRD that is missing. If the plugin converts, the host adds the other versions later.
    if live.is_null() {
        let mut crd = own.clone();
        if converts {
            versions::keep_only_storage(&mut crd);
        }
        return Ok(CrdPlan {
            to_apply: Some(crd),
            takes_over: false,
        });
    }
    if setting == Some(false) || has_other_converter {
        return Ok(CrdPlan::default());
    }

    let untyped = with_both_types(own, &live, converts);
    if untyped != live {
        let version = allows_pins.then_some(&*plugin.description().version);
        refuse_retyped_values(own, version, &live, &all_parents(api, &live).await?)?;
    }
    let crd = merged(own, &untyped, converts)?;
    let was_applied_by_load =
        items(&live["metadata"]["managedFields"]).any(|entry| entry["manager"] == MANAGER);
    let mut takes_over = false;
    if !was_applied_by_load && setting.is_none() {
        let applied = api
            .dry_run()
            .patch(&resource, &key, MANAGER, Patch::Apply(&crd))
            .await;
        takes_over =
            applied.with_context(|| format!("{key} cannot be applied"))?["spec"] != live["spec"];
    }
    let is_left_to_host =
        is_managed && (was_applied_by_load || converts || has_controller(api, own).await?);
    Ok(CrdPlan {
        to_apply: (!is_left_to_host).then_some(crd),
        takes_over,
    })
}

/// The objects of the CRD's kind, in every namespace.
async fn all_parents(api: &Api, crd: &Value) -> Result<Vec<Object>> {
    let names = &crd["spec"]["names"];
    let [kind, plural] = ["kind", "plural"].map(|it| names[it].as_str().unwrap_or_default());
    let served = versions::served(crd);
    let version = served.first().context("the live CRD serves no version")?;
    let resource = Resource {
        plural: plural.into(),
        ..Resource::known(version, kind, crd["spec"]["scope"] == "Namespaced")
    };
    let parents = api.list(&resource, "", "").await;
    parents
        .context("the plugin's CRD changes the type of a field, and the parents cannot be listed")
}

/// Whether some controller has this CRD's kind as its parent, so that a change would affect it.
async fn has_controller(api: &Api, crd: &Value) -> Result<bool> {
    let spec = &crd["spec"];
    Ok(controllers(api).await?.iter().any(|controller| {
        let kind = controller.spec.parent.group_kind();
        spec["group"] == *kind.group && spec["names"]["kind"] == *kind.kind
    }))
}

/// Gives the live CRD the short names and categories of `own`, which the host never changes.
pub async fn update_names(api: &Api, own: &Value) -> Result<()> {
    let (resource, key) = address(own)?;
    let live = api.get(&resource, &key).await?.unwrap_or_default();
    let mut names = own["spec"]["names"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    names.retain(|name, value| *value != json!([]) && !holds(&live["spec"]["names"][name], value));
    if !names.is_empty() {
        let patch = json!({"spec": {"names": names}});
        let patched = api
            .patch(&resource, &key, MANAGER, Patch::Merge(&patch))
            .await;
        patched.with_context(|| format!("{key} cannot be given its names"))?;
    }
    Ok(())
}

/// Applies the CRD, and waits until the API server serves its kind.
pub async fn apply(api: &Api, crd: &Value) -> Result<()> {
    apply_all(api, [crd]).await?;
    until_served(api, crd).await
}

/// Like [`apply`], but returns false and changes nothing if the CRD exists.
pub async fn create(api: &Api, crd: &Value) -> Result<bool> {
    let (resource, key) = address(crd)?;
    if api.exists(&resource, &key).await? {
        return Ok(false);
    }
    apply(api, crd).await.map(|()| true)
}

async fn until_served(api: &Api, crd: &Value) -> Result<()> {
    let (resource, key) = address(crd)?;

    let spec = &crd["spec"];
    let version = versions::served(crd).into_iter().next();
    let kind = spec["names"]["kind"].as_str().unwrap_or_default();
    let is_discovered = async || match &version {
        Some(version) => api
            .discover(version, kind)
            .await
            .map(|found| found.is_some()),
        None => Ok(true),
    };
    let served = async {
        loop {
            let live = api.get(&resource, &key).await?;
            match live.map(|live| Health::of(&key.kind, &live)) {
                Some(Health::Failed(cause)) => bail!("{key} is not accepted: {cause}"),
                Some(Health::Ready) if is_discovered().await? => return Ok(()),
                _ => tokio::time::sleep(POLL).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), served)
        .await
        .with_context(|| format!("{key} is not established"))?
}
