//! Creates the parent kind's CRD for the first revision of a controller whose files are published.

use oarlock_core::model::{Health, Problem, marks, reason};
use oarlock_kube::{Patch, Resource};
use oarlock_live::parent_kind::{INVALID, lookup_failed};
use oarlock_manifests::install::gitops;
use serde_json::Value;

use super::moves::{failed, own_crd, unfit};
use crate::operator::controller::input::SyncInput;

/// Does nothing if the parent kind is served. Otherwise it fails with what the controller is waiting for. Once a
/// revision has served it creates nothing, since whoever deletes the CRD then means to.
pub async fn create_if_missing(input: &SyncInput<'_>) -> Result<(), Problem> {
    let spec = &input.controller.spec;
    if !spec.creates_crd() || spec.suspend || input.stored.current.is_some() {
        return Ok(());
    }
    let api = &input.api;
    let found = api.discover_in_group(&spec.parent.api_version, &spec.parent.kind);
    if found.await.map_err(lookup_failed)?.is_some() {
        return Ok(());
    }

    let Some(revision) = input.wanted.revision() else {
        let loading = Problem::waiting(reason::LOADING, "the plugin is being loaded");
        return Err(input.wanted.fault.clone().unwrap_or(loading));
    };
    let parent = revision.plugin.description().parent.as_ref();
    let is_its_kind = parent.is_some_and(|it| it.group_kind() == spec.parent.group_kind());
    let Some(own) = own_crd(&revision)?.filter(|_| is_its_kind) else {
        return Ok(());
    };
    let mut crd =
        gitops::crd_to_print(&own, None, revision.plugin.converts(), false).map_err(unfit)?;

    let crds = Resource::crds();
    let key = crds.key("", own["metadata"]["name"].as_str().unwrap_or_default());
    if let Some(live) = api.get(&crds, &key).await.map_err(failed)? {
        if live["spec"]["names"]["kind"] != own["spec"]["names"]["kind"] {
            return Err(Problem::stalled(
                INVALID,
                format!("{key} defines another kind"),
            ));
        }
        if let Health::Failed(cause) = Health::of(&key.kind, &live) {
            return Err(Problem::stalled(
                INVALID,
                format!("{key} is not accepted: {cause}"),
            ));
        }
    } else {
        // RBAC can limit an apply to one name, but not a POST. With this resourceVersion it changes no CRD that exists.
        crd["metadata"]["resourceVersion"] = "1".into();
        let manager = marks::field_manager(input.controller.name());
        let created = api.patch(&crds, &key, &manager, Patch::Apply(&crd)).await;
        let _: Value = created.map_err(failed)?;
        tracing::info!("{key} has been created");
    }
    Err(Problem::waiting(
        reason::UPDATING_CRD,
        format!("{key} is not served yet"),
    ))
}
