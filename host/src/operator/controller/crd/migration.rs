//! Rewrites the stored parents in their CRD's storage version. An old version can leave the CRD only once no parent is
//! stored in it.

use futures::{StreamExt, TryStreamExt};
use oarlock_core::{
    api::Limits,
    model::{GroupKind, Object, Problem, reason},
    timers::timers,
};
use oarlock_engine::Converter;
use oarlock_kube::{Patch, Resource};
use oarlock_manifests::crd::{refuse_lossy_rewrite, versions};
use serde_json::{Value, json};

use super::{moves::failed, write::CrdClient};

pub(super) const WRITES_AT_ONCE: usize = 8;
const CHECKS_AT_ONCE: usize = 32;
const FAILED: &str = "MigrationFailed";

/// The parents' resource in the storage version, and all of them in every namespace.
pub(super) async fn list_all(
    client: &CrdClient,
    crd: &Value,
) -> Result<(Resource, Vec<Object>), Problem> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let api_version = versions::storage(crd).unwrap_or_default();
    let resource = Resource {
        kind: GroupKind::new(&api_version, &text(&crd["spec"]["names"]["kind"])),
        api_version,
        plural: text(&crd["spec"]["names"]["plural"]),
        namespaced: crd["spec"]["scope"] == "Namespaced",
        has_status: false,
        has_scale: false,
        is_status: false,
    };
    let parents = client.api.list(&resource, "", "").await;
    let parents = parents.map_err(|error| {
        Problem::waiting(FAILED, format!("the parents cannot be listed: {error}"))
    })?;
    Ok((resource, parents))
}

/// Fails unless every parent is unchanged after a conversion to the version `to` and back. The rehearsal is not enough:
/// it misses parents that are paused, pinned, not selected or created later, and an approval can overrule it.
pub(super) async fn check_all(
    client: &CrdClient,
    crd: &Value,
    converter: Converter,
    to: &str,
    limits: Limits,
) -> Result<(), Problem> {
    let (_, parents) = list_all(client, crd).await?;
    for chunk in parents.chunks(CHECKS_AT_ONCE) {
        let chunk = chunk.to_vec();
        let converter = converter.clone();
        let to = to.to_owned();
        let check = move || {
            for parent in chunk {
                if let Err(problem) = converter.check_round_trip(&parent.value(), &to, limits) {
                    let message = format!(
                        "the parents are not stored as {to}, because of {}: {}",
                        parent.key, problem.message
                    );
                    return Err(Problem::stalled(reason::CONVERSION_FAILED, message));
                }
            }
            Ok(())
        };
        let checked = tokio::task::spawn_blocking(check).await;
        checked.map_err(|error| Problem::waiting(FAILED, error.to_string()))??;
    }
    Ok(())
}

/// Sends an empty patch to each parent. The API server then stores it as it reads it: in the storage
/// version, and with its defaults.
pub(super) async fn rewrite_all(client: &CrdClient, crd: &Value) -> Result<(), Problem> {
    let (resource, parents) = list_all(client, crd).await?;
    let rewrites: Vec<_> = parents
        .iter()
        .map(|parent| rewrite(client, &resource, parent))
        .collect();
    futures::stream::iter(rewrites)
        .buffer_unordered(WRITES_AT_ONCE)
        .try_collect()
        .await
}

async fn rewrite(client: &CrdClient, resource: &Resource, parent: &Object) -> Result<(), Problem> {
    let nothing = json!({});
    match client
        .api
        .patch(
            resource,
            &parent.key,
            &client.manager,
            Patch::Merge(&nothing),
        )
        .await
    {
        Err(error) if !error.is_not_found() => Err(Problem {
            stalled: error.is_permanent(),
            ..Problem::waiting(
                FAILED,
                format!("{} cannot be rewritten: {error}", parent.key),
            )
        }),
        _ => Ok(()),
    }
}

/// Rewrites every parent, and then records that none is left in an old version.
pub(super) async fn migrate(client: &CrdClient, crd: &Value) -> Result<(), Problem> {
    // Someone else may have changed the storage version to one that drops fields.
    if let Err(loss) = refuse_lossy_rewrite(crd) {
        return Err(Problem::stalled(FAILED, loss.to_string()));
    }
    // Give the API servers time to start using the new storage version.
    tokio::time::sleep(timers().migration).await;
    rewrite_all(client, crd).await?;

    let mut live = client.read().await.map_err(failed)?;
    if live["metadata"]["generation"] != crd["metadata"]["generation"] {
        return Err(Problem::waiting(
            FAILED,
            "the CRD has changed while its parents were rewritten",
        ));
    }
    let storage = versions::storage(&live).unwrap_or_default();
    let mut status = live["status"].take();
    status["storedVersions"] = json!([storage.rsplit('/').next()]);
    let seen = Object::parse(live).map_err(|error| Problem::waiting(FAILED, error.to_string()))?;
    let written = client
        .api
        .set_status(&Resource::crds(), &seen, &client.manager, &status)
        .await;
    written.map_err(failed)?;
    tracing::info!("every parent is stored as {storage}");
    Ok(())
}
