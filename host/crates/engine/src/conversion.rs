//! Converts a parent between the versions of its kind, and checks that this loses nothing.

use oarlock_core::{
    api::Limits,
    children::parse_manifest,
    guest::Call,
    model::{Problem, nulls, reason, text},
};
use oarlock_manifests::crd::{apply_defaults, prune};
use serde_json::Value;

use crate::Revision;

/// How a parent gets from one version of its kind to another.
#[derive(Clone, Default)]
pub enum Converter {
    /// The host does not manage the kind's versions. A plugin sees a parent as it was read.
    #[default]
    Unused,
    /// Every version has the same fields, so only the apiVersion changes.
    Identity,
    Plugin(Revision),
    /// No loaded revision can convert: the converter's module cannot be loaded, or it does not know both versions.
    Lost,
}

fn failed(message: String) -> Problem {
    Problem::stalled(reason::CONVERSION_FAILED, text::clipped(&message, 1024))
}

impl Converter {
    /// The converter to use for this revision's view of a parent that is in the version `from`. A
    /// plugin's own is preferred, since that is the one that it was written and rehearsed with.
    pub fn for_revision(&self, revision: &Revision, from: &str) -> Self {
        if !matches!(self, Self::Unused) && revision.converts_between(&[from.into()]) {
            Self::Plugin(revision.clone())
        } else {
            self.clone()
        }
    }

    /// Returns the parent in the version `to`. As the API server requires, the plugin can change only
    /// the labels and annotations of its metadata. This blocks while the plugin runs.
    pub fn convert(&self, parent: &Value, to: &str, limits: Limits) -> Result<Value, Problem> {
        let mut converted = match self {
            _ if parent["apiVersion"] == to => return Ok(parent.clone()),
            Self::Unused => return Ok(parent.clone()),
            Self::Identity => parent.clone(),
            Self::Plugin(revision) => call_plugin(revision, parent, to, limits)?,
            Self::Lost => {
                let message =
                    format!("it cannot be converted to {to}, since the converter's module is lost");
                return Err(failed(message).retried());
            }
        };
        converted["apiVersion"] = to.into();
        Ok(converted)
    }

    /// Converts the parent to the version `via` and back, and fails if it comes back different.
    /// Annotations may be added on the way, since that is where a converter keeps the fields that a
    /// version has no place for.
    pub fn check_round_trip(
        &self,
        parent: &Value,
        via: &str,
        limits: Limits,
    ) -> Result<(), Problem> {
        let from = parent["apiVersion"].as_str().unwrap_or_default();
        let Self::Plugin(revision) = self else {
            return Ok(());
        };
        if from == via {
            return Ok(());
        }

        let description = revision.plugin.description();
        // Drop the fields that the schema of `via` lacks, as the API server would on storing the object.
        let mut in_via = self.convert(parent, via, limits)?;
        prune(description.schema(via), &mut in_via);
        let normalized = |mut object: Value| {
            apply_defaults(description.schema(from), &mut object);
            nulls::remove_all(&mut object);
            object
        };
        let original = normalized(parent.clone());

        let mut back = normalized(self.convert(&in_via, from, limits)?);
        if let Some(annotations) = back["metadata"].get_mut("annotations") {
            keep_only_fields_of(annotations, &original["metadata"]["annotations"]);
        }
        let mut difference = first_difference(&original, &back);

        // If the parent were stored in the version `via`, it would get that version's defaults. So fill them into
        // `in_via`, and convert back once more if that has changed it. Defaults may add values, but must not change
        // one.
        if difference.is_none() && apply_defaults(description.schema(via), &mut in_via) {
            let mut back = normalized(self.convert(&in_via, from, limits)?);
            keep_only_fields_of(&mut back, &original);
            difference = first_difference(&original, &back);
        }
        match difference {
            Some(path) => Err(failed(format!(
                "{} comes back different from {via}",
                path.trim_start_matches('.')
            ))),
            None => Ok(()),
        }
    }
}

fn call_plugin(
    revision: &Revision,
    parent: &Value,
    to: &str,
    limits: Limits,
) -> Result<Value, Problem> {
    let mut shown = parent.clone();
    if let Some(metadata) = shown.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    let call = Call::isolated(revision.config.clone(), limits);
    let called = revision.plugin.convert(call, &shown.to_string(), to);
    let json = called.result.map_err(|problem| {
        let failure = failed(format!("it cannot be converted to {to}: {problem}"));
        // A timeout keeps its reason, since the host counts timeouts to limit the time that it
        // spends on a slow plugin.
        match &*problem.reason {
            reason::PLUGIN_TIMEOUT => Problem {
                message: failure.message,
                ..problem
            },
            _ => failure,
        }
    })?;

    let mut converted =
        parse_manifest(&json).map_err(|fault| failed(format!("the converter's result {fault}")))?;
    let mut metadata = parent["metadata"].as_object().cloned().unwrap_or_default();
    for part in ["labels", "annotations"] {
        match converted["metadata"].get(part) {
            Some(entries) => metadata.insert(part.into(), entries.clone()),
            None => metadata.remove(part),
        };
    }
    converted["metadata"] = metadata.into();
    converted["kind"] = parent["kind"].clone();
    Ok(converted)
}

/// Removes from `value`, at any depth, each field that `model` does not have.
fn keep_only_fields_of(value: &mut Value, model: &Value) {
    match value {
        Value::Object(fields) => fields.retain(|name, field| {
            keep_only_fields_of(field, &model[name]);
            !model[name].is_null()
        }),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                keep_only_fields_of(item, &model[index]);
            }
        }
        _ => {}
    }
}

/// The path of the first value that differs. An empty map is the same as none.
fn first_difference(a: &Value, b: &Value) -> Option<String> {
    match (a, b) {
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let mut names = [a, b]
                .into_iter()
                .filter_map(Value::as_object)
                .flat_map(|map| map.keys());
            names.find_map(|name| Some(format!(".{name}{}", first_difference(&a[name], &b[name])?)))
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            let mut pairs = a.iter().zip(b).enumerate();
            pairs.find_map(|(index, (a, b))| Some(format!("[{index}]{}", first_difference(a, b)?)))
        }
        _ => (a != b).then(String::new),
    }
}
