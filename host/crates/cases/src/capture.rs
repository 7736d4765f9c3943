//! Saves a live decision as a case for `oarlock test`, with its credentials replaced.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Result, ensure};
use oarlock_core::{
    api::{ControllerSpec, Endpoint},
    children::{ChildState, Family},
};
use oarlock_engine::{Decision, DecisionInput};
use oarlock_manifests::files::documents_to_yaml;
use serde_json::{Value, json};

use super::{Granted, Options, redact::Redactor, replies};

pub fn save(
    folder: &Path,
    spec: &ControllerSpec,
    input: &DecisionInput,
    family: &Family,
    decision: &Decision,
) -> Result<()> {
    ensure!(
        std::fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none()),
        "the folder is not empty"
    );
    let steps = decision.plan.iter().flat_map(|plan| &plan.steps);
    let in_the_way = steps
        .filter(|step| step.state == ChildState::Taken)
        .filter_map(|step| step.existing.as_ref());
    let mut children: Vec<_> = family
        .members()
        .chain(in_the_way)
        .filter(|it| !it.key.kind.is_record())
        .map(|it| it.value())
        .collect();
    let seen = decision.seen.iter().chain(&decision.targets);
    let seen: BTreeMap<_, _> = seen.map(|it| (&it.key, it.value())).collect();
    let mut reads = Vec::from_iter(seen.into_values());
    let externals = family.members().filter(|it| it.key.kind.is_external());
    let mut replies = replies::entries_of(decision, input, externals)?;
    let mut parent = input.parent.value();
    let mut config: Value = serde_json::from_str(&input.revision.config)?;

    // First replace the credentials in the parent's spec and the config. Then replace the values of Secrets, and the
    // copies of any credential, in everything that is saved.
    let objects = children.iter().chain(&reads).chain([&parent]);
    let mut redactor = Redactor::new(decision.mask.clone(), objects);
    for settings in parent.get_mut("spec").into_iter().chain([&mut config]) {
        redactor.settings(settings, false);
    }
    let stores_secrets = spec.children.iter().any(|it| it.group_kind().is_secret());
    redactor.replies(&mut replies, [&parent, &config], stores_secrets);
    for object in children.iter_mut().chain([&mut parent, &mut config]) {
        redactor.object(object);
    }
    for object in &mut reads {
        redactor.read_object(object);
    }

    let kinds = spec
        .children
        .iter()
        .map(|rule| rule.group_kind())
        .chain(spec.reads.iter().map(|rule| rule.group_kind()))
        .chain(spec.patches.iter().map(|rule| rule.targets().group_kind()));
    let cluster_scoped_kinds: BTreeSet<_> = kinds
        .chain([spec.parent.group_kind()])
        .filter(|kind| input.view.is_namespaced(kind) == Some(false))
        .collect();
    let options = Options {
        now: Some(format!("{:.3}", input.now)),
        seed: None,
        controller: Some(input.grant.controller.clone()),
        limits: Some(spec.limits),
        grant: Some(Granted {
            parent: Some(spec.parent.clone()),
            children: spec.children.clone(),
            reads: spec.reads.clone(),
            endpoints: spec.endpoints.iter().map(Endpoint::as_request).collect(),
            patches: spec.patches.clone(),
        }),
        cluster_scoped: cluster_scoped_kinds
            .iter()
            .map(ToString::to_string)
            .collect(),
    };
    let config = Vec::from_iter((config != json!({})).then_some(config));

    std::fs::create_dir_all(folder)?;
    for (stem, values) in [
        ("input", vec![parent]),
        ("children", children),
        ("reads", reads),
        ("replies", replies),
        ("config", config),
        ("options", vec![json!(options)]),
    ] {
        if !values.is_empty() {
            std::fs::write(
                folder.join(stem).with_extension("yaml"),
                documents_to_yaml(&values),
            )?;
        }
    }
    Ok(())
}
