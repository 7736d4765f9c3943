//! What a team may ask for, given the WasmController's own spec. Each error is the cause of a refusal.

use crate::api::{
    Amount, Approval, ControllerStatus, OciSource, PluginSource, RolloutSpec, RolloutStep,
    TeamRolloutSpec, TeamSource,
};
use crate::rollout::steps_of;

/// The source that a team's `spec.plugin` stands for. `own` is the WasmController's.
pub(super) fn source(
    own: &PluginSource,
    status: &ControllerStatus,
    asked: TeamSource,
    namespace: &str,
) -> Result<PluginSource, String> {
    match &asked {
        TeamSource {
            oci: None,
            config_map: None,
            sha256,
            ..
        } => earlier_source(own, status, sha256.as_deref().unwrap_or_default()),
        // The host does not watch a team's ConfigMaps, so it would notice an edit only at its next start.
        TeamSource {
            config_map: Some(map),
            sha256: None,
            ..
        } if map.copied_module().is_none() => {
            Err("spec.plugin.configMap needs spec.plugin.sha256".into())
        }
        _ => signed_source(own, source_in(namespace, asked)),
    }
}

/// A source whose ConfigMap and pull secrets are the team's.
pub fn source_in(namespace: &str, asked: TeamSource) -> PluginSource {
    PluginSource {
        oci: asked.oci,
        config_map: asked.config_map,
        file: None,
        files: asked.files,
        sha256: asked.sha256,
        namespace: Some(namespace.into()),
    }
}

/// The source of a module that this controller has had.
fn earlier_source(
    own: &PluginSource,
    status: &ControllerStatus,
    sha256: &str,
) -> Result<PluginSource, String> {
    if own.sha256.as_deref() == Some(sha256) {
        return Ok(own.clone());
    }
    let named = [&status.candidate, &status.current, &status.previous]
        .into_iter()
        .flatten();
    let mut records = named.chain(status.history.iter().rev().map(|it| &it.record));
    let record = records.find(|it| it.sha256 == sha256);
    let source = record
        .ok_or("spec.plugin.sha256 names no module in the history")?
        .pinned_source();

    let is_signed = |oci: &OciSource| {
        !oci.public_keys.is_empty()
            && oci
                .public_keys
                .iter()
                .all(|key| keys_of(own).any(|it| it == key))
    };
    let has_own_module = source.namespace.is_none()
        && source.oci.is_none()
        && (&source.config_map, &source.file) == (&own.config_map, &own.file);
    let is_trusted = (has_own_module || source.oci.as_ref().is_some_and(is_signed))
        && source.files_oci().is_none_or(is_signed)
        && has_only_own_inline_files(&source, own);
    if has_keys(own) && !is_trusted {
        return Err("the module that spec.plugin.sha256 names was not checked against the WasmController's publicKeys".into());
    }
    Ok(source)
}

fn keys_of(source: &PluginSource) -> impl Iterator<Item = &String> {
    source.artifacts().flat_map(|it| &it.public_keys)
}

/// Whether the WasmController with this source demands signatures.
pub fn has_keys(own: &PluginSource) -> bool {
    keys_of(own).next().is_some()
}

fn has_only_own_inline_files(source: &PluginSource, own: &PluginSource) -> bool {
    let mut files = source.files.iter().flat_map(|it| &it.inline);
    files.all(|(path, text)| {
        own.files
            .as_ref()
            .is_some_and(|it| it.inline.get(path) == Some(text))
    })
}

/// Makes the source demand the WasmController's keys, if that has any. Files are a runtime's logic, so a key for either
/// the module or the files means that both must be signed.
pub fn signed_source(own: &PluginSource, mut source: PluginSource) -> Result<PluginSource, String> {
    if !has_keys(own) {
        return Ok(source);
    }
    if !has_only_own_inline_files(&source, own) {
        return Err("the WasmController has publicKeys, and inline files cannot be signed".into());
    }
    let keys_for = |artifact: Option<&OciSource>| match artifact {
        Some(oci) if !oci.public_keys.is_empty() => oci.public_keys.clone(),
        _ => keys_of(own).cloned().collect(),
    };
    let module = source.oci.as_mut();
    module.ok_or("the WasmController has publicKeys, so the module must be signed and come from a registry")?.public_keys = keys_for(own.oci.as_ref());
    if let Some(files) = source.files.as_mut().and_then(|it| it.oci.as_mut()) {
        files.public_keys = keys_for(own.files_oci());
    }
    Ok(source)
}

/// The WasmController's `loosest` settings with the team's.
pub(super) fn tightened(
    loosest: &RolloutSpec,
    asked: TeamRolloutSpec,
) -> Result<RolloutSpec, String> {
    let spec = RolloutSpec {
        steps: asked.steps.or(loosest.steps.clone()),
        keeps_default_canaries: loosest.steps.is_none(),
        step_timeout: asked.step_timeout.unwrap_or(loosest.step_timeout),
        min_ready: asked.min_ready.unwrap_or(loosest.min_ready),
        max_deletes: asked.max_deletes.unwrap_or(loosest.max_deletes.clone()),
        approval: asked.approval.unwrap_or(loosest.approval),
        ..loosest.clone()
    };
    let checks = [
        ("steps", keeps_steps(&spec, loosest)),
        ("stepTimeout", spec.step_timeout.0 <= loosest.step_timeout.0),
        ("minReady", spec.min_ready.0 >= loosest.min_ready.0),
        (
            "maxDeletes",
            is_at_most(&spec.max_deletes, &loosest.max_deletes),
        ),
        ("approval", keeps_approval(spec.approval, loosest.approval)),
    ];
    match checks.into_iter().find(|(_, holds)| !holds) {
        Some((field, _)) => Err(format!(
            "spec.rollout.{field} is looser than the WasmController's, which is in status.ceiling or else the default"
        )),
        None => Ok(spec),
    }
}

fn keeps_approval(asked: Approval, loosest: Approval) -> bool {
    asked == Approval::Manual || loosest == Approval::Auto
}

fn is_at_most(asked: &Amount, most: &Amount) -> bool {
    match (asked, most) {
        (Amount::Count(_), Amount::Count(_)) | (Amount::Percentage(_), Amount::Percentage(_)) => {
            asked.of(100) <= most.of(100)
        }
        _ => asked.of(100) == 0 || most.is_all(),
    }
}

/// Compares the steps as they would be taken, which is not always the order in which they are written.
fn keeps_steps(asked: &RolloutSpec, loosest: &RolloutSpec) -> bool {
    let [steps, required] =
        [asked, loosest].map(|it| Vec::from_iter(steps_of(it).into_iter().map(|(_, step)| step)));
    // The last step has all parents, so any further steps come before it.
    let model_for = |index: usize| match index + 1 == steps.len() {
        true => required.last(),
        false => required[..required.len() - 1].get(index),
    };
    let keeps = |(index, step): (usize, &RolloutStep)| {
        let model = model_for(index);
        // A soak replaces minReady.
        let least_soak = model.and_then(|it| it.soak);
        let soaks_enough = match step.soak {
            Some(soak) => soak.0 >= least_soak.unwrap_or(loosest.min_ready).0,
            None => least_soak.is_none(),
        };
        soaks_enough
            && model.is_none_or(|it| {
                it.scope() == step.scope() && keeps_approval(step.approval, it.approval)
            })
    };
    steps.len() >= required.len() && steps.iter().enumerate().all(keeps)
}
