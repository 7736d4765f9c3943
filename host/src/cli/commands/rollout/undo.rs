//! Works out the revision that `rollout undo` returns to, and the spec that asks for it.

use anyhow::{Context, Result, ensure};
use oarlock_core::{
    api::{ControllerStatus, RevisionRecord},
    model::Managed,
    rollout::history,
};
use oarlock_manifests::install::Draft;
use oarlock_modules::{Artifact, Origin};
use serde_json::Map;

pub fn from_history(status: &ControllerStatus, revision: &str) -> Result<RevisionRecord> {
    let found = history::find(status, revision);
    found.with_context(|| {
        format!("its history has no revision {revision:?}; `oarlock rollout history` lists them")
    })
}

/// The spec may be unchanged while its tag or file holds a module that does not load.
pub fn is_source_refused(resource: &Managed) -> bool {
    let reasons = [
        "SourceFailed",
        "InvalidPlugin",
        "InvalidConfig",
        "InvalidParent",
    ];
    resource
        .conditions()
        .first()
        .is_some_and(|it| reasons.contains(&&*it.reason))
}

/// The revision that an undo without --to returns to.
pub fn last_good(controller: &Managed, status: &ControllerStatus) -> Result<RevisionRecord> {
    let is_refused = is_source_refused(controller);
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
