//! Works out the revision that `rollout undo` returns to and the spec that asks for it, and the spec that follows a tag again.

use anyhow::{Context, Result, ensure};
use oarlock_core::{
    api::{ControllerStatus, PluginSource, RevisionRecord},
    delegation,
    model::{Managed, marks, reason},
    rollout::history,
};
use oarlock_manifests::install::Draft;
use oarlock_modules::copies;
use serde_json::{Map, json};

/// The revision that an undo returns to. `to` is the value of --to.
pub fn record_for(
    controller: &Managed,
    status: &ControllerStatus,
    to: Option<&str>,
) -> Result<RevisionRecord> {
    let Some(revision) = to else {
        return last_good(controller, status);
    };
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
        reason::NOT_GRANTED,
        delegation::REFUSED,
    ];
    resource
        .conditions()
        .first()
        .is_some_and(|it| reasons.contains(&&*it.reason))
}

/// The revision that an undo without --to returns to.
fn last_good(controller: &Managed, status: &ControllerStatus) -> Result<RevisionRecord> {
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
    let mut pinned = Draft::of(resource)?;
    if resource.plugin().is_some_and(|it| it.is_polled()) {
        let followed = resource.written_plugin().unwrap_or_default();
        pinned.annotate(marks::UNFOLLOWED, json!(followed).to_string());
        note!("it no longer follows its tag; `oarlock rollout follow` follows that again");
    }
    let sha256 = Some(record.sha256.clone());
    pinned.spec.plugin = Some(if resource.team().is_some() {
        // The host finds the rest in the history.
        PluginSource {
            sha256,
            ..PluginSource::default()
        }
    } else if record.plugin.namespace.is_some() {
        // A former team's source cannot be read any more, but the host has a copy.
        PluginSource {
            sha256,
            config_map: Some(copies::as_source(&record.sha256)),
            ..PluginSource::default()
        }
    } else {
        record.pinned_source()
    });
    pinned.spec.config = Map::clone(&record.config);
    Ok(pinned)
}

/// The resource with the source that it had before an undo pinned it. Its keys and pull secrets stay as they are now.
pub fn followed_again(resource: &Managed) -> Result<Draft> {
    let mut draft = Draft::of(resource)?;
    let annotation = draft
        .annotation(marks::UNFOLLOWED)
        .context("no undo has pinned it")?;
    let mut followed: PluginSource = serde_json::from_str(annotation)
        .with_context(|| format!("the annotation {}", marks::UNFOLLOWED))?;
    let pinned = draft.spec.plugin.take().unwrap_or_default();
    let files = followed.files.as_mut().and_then(|it| it.oci.as_mut());
    for (oci, present) in [
        (followed.oci.as_mut(), pinned.oci.as_ref()),
        (files, pinned.files_oci()),
    ] {
        if let Some((oci, present)) = oci.zip(present) {
            if !present.public_keys.is_empty() {
                oci.public_keys = present.public_keys.clone();
            }
            oci.pull_secret_ref = present
                .pull_secret_ref
                .clone()
                .or(oci.pull_secret_ref.take());
        }
    }
    draft.spec.plugin = Some(followed).filter(|it| *it != PluginSource::default());
    draft.remove_annotation(marks::UNFOLLOWED);
    Ok(draft)
}
