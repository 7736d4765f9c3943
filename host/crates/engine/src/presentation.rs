//! Shows a parent to a revision through that revision's own CRD: in its version and with its
//! defaults. The live CRD gets a candidate's defaults and validation only after the rollout, so this
//! is how they are tried.

use oarlock_core::{
    children::Plan,
    model::{Object, Problem, reason, text},
};
use oarlock_manifests::crd::{Violation, apply_defaults};
use serde_json::Value;

use crate::{Converter, DecisionInput, Revision};

/// The checks that a parent must pass when the revision is a candidate.
#[derive(Clone)]
pub struct Trial {
    /// The revision that is live. A violation that the parent already has under its schema does
    /// not count against the candidate.
    pub current: Option<Revision>,
    /// Whether to evaluate CEL rules; see [`oarlock_manifests::crd::Schema::broken_rules`].
    pub checks_rules: bool,
    /// Whether to convert the parent to each of the candidate's versions and back.
    pub checks_conversion: bool,
    /// What the parent is marked with before a `once` child is run. `None` until the rollout's steps begin.
    pub attempt: Option<oarlock_core::api::Attempt>,
}

impl Trial {
    fn current_schema(&self, api_version: &str) -> &Value {
        match &self.current {
            Some(current) => current.plugin.description().schema(api_version),
            None => &Value::Null,
        }
    }
}

/// A parent as one revision sees it.
pub(crate) struct Presented {
    pub parent: Object,
    converter: Converter,
}

/// Converts the parent to the revision's version and applies the revision's defaults. Also makes
/// the checks of `input.trial`.
pub(crate) fn present(input: &DecisionInput, is_finalizing: bool) -> Result<Presented, Problem> {
    let DecisionInput {
        revision, parent, ..
    } = input;
    let description = revision.plugin.description();
    let converter = input.converter.for_revision(revision, &parent.api_version);
    let version = match description.parent_version() {
        Some(own) if !matches!(converter, Converter::Unused) => own,
        _ => &parent.api_version,
    };
    let is_converted = version != &*parent.api_version;
    let schema = description.schema(version);
    if !is_converted && (schema.is_null() || !input.applies_defaults()) {
        return Ok(Presented {
            parent: parent.clone(),
            converter,
        });
    }

    // The trial's checks must not keep a parent from being deleted.
    let trial = input.trial.as_ref().filter(|_| !is_finalizing);
    let mut value = parent.value();
    if trial.is_some_and(|trial| trial.checks_conversion) {
        for via in revision.versions() {
            converter.check_round_trip(&value, &via, input.limits)?;
        }
    }
    if is_converted {
        value = converter.convert(&value, version, input.limits)?;
    }
    let has_new_defaults = apply_defaults(schema, &mut value);
    if let Some(trial) = trial
        && schema != trial.current_schema(version)
    {
        validate(input, &value, version, trial)?;
    }

    let parent = if is_converted || has_new_defaults {
        Object::parse(value).map_err(|error| Problem::invalid_output(error.to_string()))?
    } else {
        parent.clone()
    };
    Ok(Presented { parent, converter })
}

/// Fails if the parent violates the candidate's schema, unless it has the same violations under the current
/// revision's schema. `shown` is the parent as the candidate sees it, in `version` and with the candidate's defaults.
fn validate(
    input: &DecisionInput,
    shown: &Value,
    version: &str,
    trial: &Trial,
) -> Result<(), Problem> {
    let violations = |revision: &Revision, parent: &Value| -> Vec<Violation> {
        let is_own_version = revision.plugin.description().parent_version() == Some(version);
        let Some(validator) = revision.validator().filter(|_| is_own_version) else {
            return Vec::new();
        };
        let mut found = validator.violations(parent);
        if trial.checks_rules {
            found.extend(validator.broken_rules(parent));
        }
        // The candidate is about to write a status of its own.
        found.retain(|it| it.path.first().is_none_or(|field| field != "status"));
        found
    };

    let mut found = violations(&input.revision, shown);
    if !found.is_empty()
        && let Some(current) = trial.current.as_ref()
    {
        let mut under_current = if *input.parent.api_version == *version {
            input.parent.value()
        } else {
            shown.clone()
        };
        apply_defaults(trial.current_schema(version), &mut under_current);
        let existing_violations = violations(current, &under_current);
        found.retain(|violation| !existing_violations.contains(violation));
    }
    if found.is_empty() {
        return Ok(());
    }
    let message = format!("the revision's CRD refuses it: {}", text::some_of(found));
    Err(Problem::stalled(reason::INVALID_SPEC, message))
}

impl Presented {
    /// Converts the status that the plugin has set back to the version in which the parent was read.
    pub fn convert_status(&self, plan: &mut Plan, input: &DecisionInput) -> Result<(), Problem> {
        let stored_version = &input.parent.api_version;
        let Some(fields) = &mut plan.plugin_status.fields else {
            return Ok(());
        };
        if self.parent.api_version == *stored_version {
            return Ok(());
        }

        let mut parent = self.parent.value();
        parent["status"] = std::mem::take(fields).into();
        let converted = self
            .converter
            .convert(&parent, stored_version, input.limits)?;
        *fields = converted["status"].as_object().cloned().unwrap_or_default();
        Ok(())
    }
}
