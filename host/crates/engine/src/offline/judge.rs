//! A policy's verdicts on objects from files, each taken as a create.

use std::sync::Arc;

use anyhow::Result;
use oarlock_core::guest::Guest;
use oarlock_core::{
    api::{FailurePolicy, Mode, PluginSource, PolicySpec},
    model::{Object, View},
};
use serde_json::{Value, json};

use super::{Inputs, as_stored, misspelling};
use crate::{Judgement, Policy, Review};

pub struct Verdict {
    pub object: Object,
    /// `None` if the policy's `match` does not select the object.
    pub judgement: Option<Judgement>,
}

pub fn verdicts(
    plugin: &Arc<dyn Guest>,
    mut inputs: Inputs,
    host_namespace: &str,
) -> Result<Vec<Verdict>> {
    let description = plugin.description();
    let spec = PolicySpec {
        plugin: PluginSource::default(),
        config: inputs.config.clone(),
        service_account_name: None,
        reads: inputs.granted(description).reads,
        limits: inputs.limits(plugin.description()),
        matches: description.matches.clone().unwrap_or_default(),
        applies_to: Vec::new(),
        mode: Mode::Enforce,
        mutating: description.mutating,
        failure_policy: FailurePolicy::Fail,
    };
    let view = Arc::new(inputs.take_snapshot(description)?);
    let now = inputs.now()?;
    let policy = Policy::new(
        Policy::grant(&description.name, &spec, host_namespace),
        spec,
        Ok(inputs.revision(plugin)?),
        view.clone(),
    );
    let mut verdicts = Vec::new();
    for mut document in inputs.subjects {
        let metadata = &mut document.value["metadata"];
        if metadata["name"].is_null() && metadata["generateName"].is_string() {
            metadata["name"] = metadata["generateName"].clone();
        }
        let object = as_stored(&mut document, &*view, &inputs.namespace)?;
        if let Some(meant) = misspelling::meant_by(&object.key.kind) {
            let cause = format!(
                "Kubernetes has no kind {}; did you mean {meant}?",
                object.key.kind
            );
            return Err(document.fault(&["kind"], cause));
        }
        let review = Review::of_write(
            &object.key,
            &view.plural(&object.key.kind),
            document.value,
            Value::Null,
            "oarlock",
        );
        let applies = description
            .matches
            .as_ref()
            .is_none_or(|matches| review.fits(matches, &["CREATE", "UPDATE"]));
        verdicts.push(Verdict {
            object,
            judgement: applies.then(|| policy.judge(&review, now, inputs.options.seed)),
        });
    }
    Ok(verdicts)
}

impl Verdict {
    pub fn word(&self) -> &'static str {
        self.judgement.as_ref().map_or("skipped", Judgement::word)
    }

    /// As `check -o` prints it and a case expects it.
    pub fn to_value(&self) -> Value {
        let key = &self.object.key;
        let mut value = json!({"kind": *key.kind.kind, "namespace": *key.namespace, "name": *key.name, "verdict": self.word()});
        if let Some(Judgement {
            denials,
            warnings,
            replacement,
            ..
        }) = &self.judgement
        {
            let parts = [
                ("denials", json!(denials)),
                ("warnings", json!(warnings)),
                ("object", json!(replacement)),
            ];
            for (name, part) in parts {
                if !part.is_null() && part != json!([]) {
                    value[name] = part;
                }
            }
        }
        value
    }
}
