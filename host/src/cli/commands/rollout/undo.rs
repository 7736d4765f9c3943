//! Works out the revision that `rollout undo` returns to, and the spec that asks for it.

use anyhow::{Context, Result, ensure};
use oarlock_core::{
    api,
    api::{ControllerStatus, PolicyStatus, RevisionRecord},
    model::Managed,
    rollout::{history, terms::recorded_spec},
};
use oarlock_manifests::install::{AccessRequest, Draft};
use oarlock_modules::{Artifact, Origin};
use serde_json::Map;

/// Resets a WasmPolicy's spec to the terms that its current revision serves under, from `status.terms`.
pub fn restore_terms(policy: &mut Draft, status: &PolicyStatus) {
    let Some(mut in_force) = policy
        .policy()
        .ok()
        .and_then(|it| recorded_spec(&it.spec, status))
    else {
        return;
    };
    // The terms leave Audit out, so a policy with no target in them was only audited.
    if in_force.applies_to.is_empty() {
        in_force.applies_to.push(api::AppliesTo::Audit);
    }
    AccessRequest::follow_undo(policy, &in_force);
    let spec = &mut policy.spec;
    spec.matches = Some(in_force.matches);
    spec.applies_to = in_force.applies_to;
    spec.mode = Some(in_force.mode);
    spec.mutating = in_force.mutating;
    spec.failure_policy = Some(in_force.failure_policy);
    spec.reads = in_force.reads;
}

pub fn from_history(status: &ControllerStatus, revision: &str) -> Result<RevisionRecord> {
    let found = history::find(status, revision);
    found.with_context(|| {
        format!("its history has no revision {revision:?}; `oarlock rollout history` lists them")
    })
}

/// The revision that an undo without --to returns to.
pub fn last_good(controller: &Managed, status: &ControllerStatus) -> Result<RevisionRecord> {
    // The spec may be unchanged while its tag or file holds a module that does not load.
    let is_refused = status.conditions.first().is_some_and(|it| {
        [
            "SourceFailed",
            "InvalidPlugin",
            "InvalidConfig",
            "InvalidParent",
        ]
        .contains(&&*it.reason)
    });
    let spec_is_current = status.current.as_ref().is_some_and(|it| {
        controller.plugin().as_ref() == Some(&it.plugin) && *it.config == controller.config()
    });
    // The tag of the current revision may have been deleted because that revision is bad.
    let has_lost_range = status
        .conditions
        .first()
        .is_some_and(|it| it.reason == "SourceFailed")
        && controller
            .plugin()
            .is_some_and(|it| it.artifacts().any(|oci| oci.semver.is_some()));
    ensure!(
        !(has_lost_range && spec_is_current && status.candidate.is_none()),
        "its source has failed, so it is not clear whether the current revision is to stay; pass --to with a revision \
         from `oarlock rollout history`"
    );
    // If a change is pending or has failed, return to the revision that serves. Otherwise return
    // to the one before it.
    let record = if spec_is_current && !is_refused && status.candidate.is_none() {
        &status.previous
    } else {
        &status.current
    };
    record.clone().context("it has no earlier revision")
}

/// The resource with its spec pointed at a revision. It is pinned by digest, so that a tag or file that has changed since
/// cannot bring the unwanted revision back.
pub fn pinned_to(resource: &Managed, record: &RevisionRecord) -> Result<Draft> {
    let mut source = record.plugin.clone();
    source.sha256 = Some(record.sha256.clone());
    let origin = Origin::of(record);
    let files = source.files.as_mut().and_then(|it| it.oci.as_mut());
    for (field, oci, artifact) in [
        ("spec.plugin.oci", source.oci.as_mut(), origin.module),
        ("spec.plugin.files.oci", files, origin.files),
    ] {
        let Some((oci, Artifact { manifest, tag })) = oci.zip(artifact) else {
            continue;
        };
        let image = oci.image.split('@').next().unwrap_or_default();
        let tag = tag.map(|tag| format!(":{tag}")).unwrap_or_default();
        oci.image = format!("{image}{tag}@{manifest}");
        match (oci.semver.take(), oci.poll_interval.take()) {
            (Some(_), _) => note!(
                "it no longer follows its range; to resume, restore {field}, and remove spec.plugin.sha256"
            ),
            (None, Some(_)) => note!(
                "it no longer follows its tag; to resume, restore {field}.image and pollInterval, and remove sha256"
            ),
            (None, None) => {}
        }
    }
    let mut pinned = Draft::of(resource)?;
    pinned.spec.plugin = Some(source);
    pinned.spec.config = Map::clone(&record.config);
    Ok(pinned)
}
