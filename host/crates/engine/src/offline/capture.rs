//! Saves a live decision as a case for `oarlock test`, with the values of Secrets replaced.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Result, ensure};
use base64::prelude::*;
use oarlock_core::{
    api::ControllerSpec,
    model::{Object, marks},
    plan::{Family, State},
};
use oarlock_manifests::files::documents_to_yaml;
use serde_json::{Value, json};

use super::{Granted, Options};
use crate::{Decision, DecisionInput};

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
    let mut secrets = Vec::new();
    let mut clean = |object: &Object| {
        let mut value = object.value();
        if let Some(annotations) = value["metadata"]
            .get_mut("annotations")
            .and_then(Value::as_object_mut)
        {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
            // A digest would let a weak password be guessed, and would not fit the replaced values.
            annotations.retain(|key, _| {
                ![marks::DIGEST, marks::SOURCE].contains(&key.as_str())
                    || !object.key.kind.is_secret()
            });
        }
        // Equal values stay equal, so that a copy is still a copy.
        for data in value
            .get_mut("data")
            .and_then(Value::as_object_mut)
            .filter(|_| object.key.kind.is_secret())
            .into_iter()
            .flat_map(|data| data.values_mut())
        {
            let index = secrets
                .iter()
                .position(|known| known == data)
                .unwrap_or(secrets.len());
            secrets.extend((index == secrets.len()).then(|| data.clone()));
            *data = BASE64_STANDARD.encode(format!("replaced-{index}")).into();
        }
        decision.mask.value(&mut value);
        value
    };
    let steps = decision.plan.iter().flat_map(|plan| &plan.steps);
    let in_the_way = steps
        .filter(|step| step.state == State::Taken)
        .filter_map(|step| step.existing.as_ref());
    let children: Vec<_> = family.members().chain(in_the_way).map(&mut clean).collect();
    let reads: Vec<_> = decision.seen.iter().map(&mut clean).collect();

    let kinds = spec
        .children
        .iter()
        .map(|rule| rule.group_kind())
        .chain(spec.reads.iter().map(|rule| rule.group_kind()));
    let kinds: BTreeSet<_> = kinds
        .chain([spec.parent.group_kind()])
        .filter(|kind| input.view.is_namespaced(kind) == Some(false))
        .collect();
    let options = Options {
        now: Some(format!("{:.3}", input.now)),
        seed: None,
        controller: Some(input.grant.controller.clone()),
        limits: spec.limits,
        grant: Some(Granted {
            parent: Some(spec.parent.clone()),
            children: spec.children.clone(),
            reads: spec.reads.clone(),
        }),
        cluster_scoped: kinds.iter().map(ToString::to_string).collect(),
    };
    let config: Value = serde_json::from_str(&input.revision.config)?;
    let config = Vec::from_iter((config != json!({})).then_some(config));

    std::fs::create_dir_all(folder)?;
    for (stem, values) in [
        ("input", vec![clean(&input.parent)]),
        ("children", children),
        ("reads", reads),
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
