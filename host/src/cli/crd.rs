//! Installs a CRD without taking anything away from the live one.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use oarlock_core::model::{Health, fields::items};
use oarlock_kube::{Api, Patch};
use oarlock_manifests::crd::merged;
use serde_json::Value;

use super::{
    apply::{address, apply_all},
    target::{MANAGER, POLL},
};

/// Fails if applying the CRD would lose values that existing parents may have.
pub async fn check(api: &Api, crd: &Value) -> Result<()> {
    merge_with_live(api, crd).await.map(drop)
}

/// Whether applying it would change a CRD that `load` did not make.
pub async fn takes_over(api: &Api, crd: &Value) -> Result<bool> {
    let (resource, key) = address(crd)?;
    let (crd, live) = merge_with_live(api, crd).await?;
    let is_ours =
        items(&live["metadata"]["managedFields"]).any(|entry| entry["manager"] == MANAGER);
    if live.is_null() || is_ours {
        return Ok(false);
    }
    let applied = api
        .patch(&resource, &key, MANAGER, Patch::DryApply(&crd))
        .await
        .with_context(|| format!("{key} cannot be applied"))?;
    Ok(applied["spec"] != live["spec"])
}

/// Applies the CRD, merged with the live one, and waits until the API server serves its kind.
pub async fn apply(api: &Api, crd: &Value) -> Result<()> {
    let (resource, key) = address(crd)?;
    let (crd, _) = merge_with_live(api, crd).await?;
    apply_all(api, [&crd]).await?;

    let spec = &crd["spec"];
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let version = format!(
        "{}/{}",
        text(&spec["group"]),
        text(&spec["versions"][0]["name"])
    );
    let kind = text(&spec["names"]["kind"]);
    let served = async {
        loop {
            let live = api.get(&resource, &key).await?;
            match live.map(|live| Health::of(&key.kind, &live)) {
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

/// Returns the CRD to apply, and the live CRD, which is null if there is none.
async fn merge_with_live(api: &Api, crd: &Value) -> Result<(Value, Value)> {
    let (resource, key) = address(crd)?;
    let live = api.get(&resource, &key).await?.unwrap_or_default();
    Ok((merged(crd, &live)?, live))
}
