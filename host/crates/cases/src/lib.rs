//! Makes decisions without a cluster. Objects come from files instead of the watch caches. Unless
//! the options give a grant, the plugin is granted what it asks for.

pub mod capture;
pub mod case;
mod judge;
mod misspelling;
mod redact;
mod replies;
mod scenario;
mod settle;

use std::sync::Arc;

use anyhow::{Context, Result};
pub use judge::{JudgedObject, verdicts};
use oarlock_core::{
    api::{ChildRule, Description, Endpoint, Limits, ParentSpec, PatchRule, ReadRule},
    guest::Guest,
    model::{GroupKind, Object, Snapshot, View},
};
use oarlock_engine::Revision;
use oarlock_manifests::files::Document;
pub use scenario::{Rendered, Scenario};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
pub use settle::Misconduct;

/// A case's options.yaml. Users keep these files, so later releases must still read this format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Options {
    pub now: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// The WasmController's name, which is in marks and finalizers.
    pub controller: Option<String>,
    /// Defaults to the limits that the plugin asks for.
    pub limits: Option<Limits>,
    /// Defaults to the access that the plugin asks for.
    pub grant: Option<Granted>,
    /// Custom kinds that have no namespace, as Kind.group.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cluster_scoped: Vec<String>,
}

/// The `grant` in a case's options.yaml: what the plugin may read and write in that case.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Granted {
    pub parent: Option<ParentSpec>,
    pub children: Vec<ChildRule>,
    pub reads: Vec<ReadRule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<Endpoint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<PatchRule>,
}

/// All that one offline run is given.
pub struct Inputs {
    /// The parents to reconcile, or the objects for a policy to judge.
    pub subjects: Vec<Document>,
    pub children: Vec<Document>,
    pub reads: Vec<Document>,
    /// See [`replies`].
    pub replies: Vec<Document>,
    pub config: Map<String, Value>,
    pub options: Options,
    pub namespace: String,
}

impl Inputs {
    fn revision(&self, plugin: &Arc<dyn Guest>) -> Result<Revision> {
        Revision::new(plugin.clone(), &self.config)
    }

    fn now(&self) -> Result<jiff::Timestamp> {
        let now = self.options.now.as_deref();
        now.map_or_else(|| Ok(jiff::Timestamp::now()), parse_time)
    }

    fn limits(&self, description: &Description) -> Limits {
        let limits = self.options.limits.or(description.limits);
        limits.unwrap_or_default()
    }

    fn granted(&self, description: &Description) -> Granted {
        let Description {
            parent,
            children,
            reads,
            endpoints,
            patches,
            ..
        } = description.clone();
        let granted = self.options.grant.clone().unwrap_or(Granted {
            parent: None,
            children,
            reads,
            endpoints,
            patches,
        });
        Granted {
            parent: granted.parent.or(parent),
            ..granted
        }
    }

    /// Builds a snapshot with the scopes of kinds, and moves the objects of `reads` into it.
    fn take_snapshot(&mut self, description: &Description) -> Result<Snapshot> {
        let mut snapshot = oarlock_manifests::description::own_kinds(description)?;
        for name in &self.options.cluster_scoped {
            let (kind, group) = name.split_once('.').unwrap_or((name, ""));
            snapshot.scopes.insert(
                GroupKind {
                    group: group.into(),
                    kind: kind.into(),
                },
                false,
            );
        }
        for mut document in std::mem::take(&mut self.reads) {
            let object = as_stored(&mut document, &snapshot, &self.namespace)?;
            Arc::make_mut(&mut snapshot.reads).insert(object.key.clone(), object);
        }
        Ok(snapshot)
    }
}

/// Edits the document into what the API server would store, and returns it as an object. It has a namespace only if
/// its kind has one, by default `namespace`. Null labels and annotations become empty strings, and a Secret's
/// `stringData` moves into `data`.
fn as_stored(document: &mut Document, view: &dyn View, namespace: &str) -> Result<Object> {
    let key = document.object()?.key.clone();
    if view.is_namespaced(&key.kind) == Some(false) {
        if let Some(metadata) = document.value["metadata"].as_object_mut() {
            metadata.remove("namespace");
        }
    } else if key.namespace.is_empty() {
        document.value["metadata"]["namespace"] = namespace.into();
    }
    for part in ["labels", "annotations"] {
        let entries = document.value["metadata"]
            .get_mut(part)
            .and_then(Value::as_object_mut);
        for value in entries
            .into_iter()
            .flat_map(Map::values_mut)
            .filter(|it| it.is_null())
        {
            *value = "".into();
        }
    }
    if key.kind.is_secret() {
        let folded = document
            .value
            .as_object_mut()
            .map_or(Ok(()), oarlock_core::children::fold_string_data);
        folded.map_err(|fault| document.fault(&["stringData"], format!("{key} {fault}")))?;
    }
    document.object()
}

/// Parses a time that a user has given.
pub fn parse_time(text: &str) -> Result<jiff::Timestamp> {
    let time = text.parse().ok();
    time.with_context(|| format!("{text:?} is not a time such as 2026-01-01T00:00:00Z"))
}
