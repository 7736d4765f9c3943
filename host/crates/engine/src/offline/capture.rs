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
use serde_json::{Map, Value, json};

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
    let mut redact = |object: &Object| {
        let mut value = object.value();
        if let Some(annotations) = annotations_of(&mut value) {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        if object.key.kind.is_secret() {
            redact_secret(&mut value, &mut secrets);
        }
        decision.mask.value(&mut value);
        value
    };
    let steps = decision.plan.iter().flat_map(|plan| &plan.steps);
    let in_the_way = steps
        .filter(|step| step.state == State::Taken)
        .filter_map(|step| step.existing.as_ref());
    let children: Vec<_> = family
        .members()
        .chain(in_the_way)
        .map(&mut redact)
        .collect();
    let reads: Vec<_> = decision.seen.iter().map(&mut redact).collect();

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
        limits: Some(spec.limits),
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
        ("input", vec![redact(&input.parent)]),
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

fn annotations_of(object: &mut Value) -> Option<&mut Map<String, Value>> {
    object["metadata"]
        .get_mut("annotations")
        .and_then(Value::as_object_mut)
}

/// Replaces each of a Secret's values with a numbered placeholder. `known` holds the values that
/// have been replaced so far. Equal values get the same number, so that a copy is still a copy.
fn redact_secret(secret: &mut Value, known: &mut Vec<Value>) {
    if let Some(annotations) = annotations_of(secret) {
        // A digest would let a weak password be guessed, and would not fit the replaced values.
        annotations.retain(|key, _| key != marks::DIGEST && key != marks::SOURCE);
    }
    let Some(data) = secret.get_mut("data").and_then(Value::as_object_mut) else {
        return;
    };
    for value in data.values_mut() {
        let index = match known.iter().position(|earlier| *earlier == *value) {
            Some(index) => index,
            None => {
                known.push(value.clone());
                known.len() - 1
            }
        };
        *value = BASE64_STANDARD.encode(format!("replaced-{index}")).into();
    }
}
