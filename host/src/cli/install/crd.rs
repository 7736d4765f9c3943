//! Installs a CRD without taking anything away from the live one, or leaves it to the host.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use oarlock_core::{
    api::Role,
    model::{
        Health,
        fields::{holds, items},
    },
};
use oarlock_kube::{Api, Patch};
use oarlock_live::managed::controllers;
use oarlock_manifests::{
    crd::{merged, versions},
    install::{Access, Draft},
};
use serde_json::{Value, json};

use crate::cli::{
    follow::POLL,
    install::apply::{address, apply_all},
    output::warn,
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
    converts: bool,
    controller: &mut Draft,
) -> Result<CrdPlan> {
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

    let crd = merged(own, &live, converts)?;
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

/// Returns those of the CRDs for a plugin's children that the cluster lacks. One that exists is left
/// as it is, since others may rely on it and no rehearsal would try the change.
pub async fn missing(api: &Api, child_crds: Vec<Value>) -> Result<Vec<Value>> {
    let mut missing = Vec::new();
    for crd in child_crds {
        let (resource, key) = address(&crd)?;
        match api.get(&resource, &key).await? {
            None => missing.push(crd),
            Some(live) if has_versions_of(&live, &crd) => {}
            Some(_) => warn(format!(
                "{key} differs from the plugin's, and stays as it is"
            )),
        }
    }
    Ok(missing)
}

fn has_versions_of(live: &Value, crd: &Value) -> bool {
    let is_there = |version| items(&live["spec"]["versions"]).any(|it| holds(it, version));
    items(&crd["spec"]["versions"]).all(is_there)
}

/// The creation of each of these CRDs, as an access that the user must agree to.
pub fn creation_of(child_crds: &[Value]) -> impl Iterator<Item = Access> {
    child_crds.iter().map(|crd| Access {
        access: format!(
            "have the CRD {} installed, for good",
            crd["metadata"]["name"]
        ),
        dangers: Vec::new(),
    })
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
