//! Whether a child's content has changed since it was written, and whose change that is.
//!
//! Two marks tell. The *digest* is of what was sent, after the mutating policies and without nulls. The
//! *source* is a digest of the plugin's own content, with its nulls. Only children for which the two can
//! differ in a way that matters have a source, and those written by format 1 have none.

use std::collections::HashMap;

use serde_json::Value;

use super::{check::Wanted, manifest::NOT_BODY};
use crate::model::{
    Object, ObjectKey,
    marks::{ContentDigest, Marks},
};

/// What the host has seen of one parent's children that their marks do not say.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// The source of each child that has none in its marks, from when its digest last matched.
    pub sources: HashMap<ObjectKey, u64>,
    /// The source of each child that was seen to succeed. It may be gone before the next decision.
    pub succeeded: HashMap<ObjectKey, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    None,
    /// Only labels or annotations differ.
    Metadata,
    /// The body differs in a way that never calls for a new object.
    InPlace,
    /// The plugin's own body differs.
    Body,
}

/// A wanted child, compared with the one that exists.
#[derive(Clone, Copy, Debug)]
pub struct Content {
    pub change: Change,
    /// A mutating policy would now give the body other content, and that waits for the next creation.
    pub mutation_waits: bool,
    /// The digest of the plugin's own content.
    pub source: u64,
    /// The source is worth remembering, since the child's marks lack it.
    pub is_unmarked: bool,
    /// The marks that the child should have.
    pub digest_mark: ContentDigest,
    pub source_mark: Option<u64>,
}

impl Content {
    /// `mutation_failed` says that a mutating policy was skipped, so the manifest may lack its changes.
    pub fn compare(
        wanted: &Wanted,
        manifest: &Value,
        old: Option<&Marks>,
        memory: &Memory,
        mutation_failed: bool,
    ) -> Self {
        let digest = ContentDigest::of(manifest);
        let own = wanted.unmutated.as_ref().unwrap_or(manifest);
        let is_written_once = wanted.options.recreate || wanted.options.once;
        let old_source = old.and_then(|marks| marks.source);
        let has_source = is_written_once || !wanted.key.kind.is_built_in() || old_source.is_some();
        let source = if has_source {
            ContentDigest::of_body(own)
        } else {
            digest.body
        };
        let changed = |change| Self {
            change,
            mutation_waits: false,
            source,
            is_unmarked: false,
            digest_mark: digest,
            source_mark: has_source.then_some(source),
        };
        let Some(old_digest) = old.and_then(|marks| marks.digest) else {
            return changed(Change::InPlace);
        };

        let known_source = old_source.or(memory.sources.get(&wanted.key).copied());
        let is_same_body = old_digest.body == digest.body;
        let is_same_source = match known_source {
            Some(known) => known == source,
            // Without a source nothing tells a skipped mutation from a change, and a change can wait.
            None => {
                is_same_body || mutation_failed || old_digest.body == ContentDigest::of(own).body
            }
        };
        match (is_same_body, is_same_source) {
            (true, false) => return changed(Change::InPlace),
            (false, false) => return changed(Change::Body),
            (false, true) if !is_written_once => return changed(Change::InPlace),
            (_, true) => {}
        }
        Self {
            change: if old_digest.metadata == digest.metadata {
                Change::None
            } else {
                Change::Metadata
            },
            mutation_waits: !is_same_body,
            source,
            is_unmarked: has_source
                && old_source.is_none()
                && (is_same_body || known_source.is_some()),
            digest_mark: ContentDigest {
                body: old_digest.body,
                ..digest
            },
            // A child that is up to date is not written merely to give it the mark.
            source_mark: if is_same_body {
                old_source
            } else {
                known_source
            },
        }
    }

    /// Whether the child's body is to stay what it is.
    pub fn keeps_body(&self) -> bool {
        matches!(self.change, Change::None | Change::Metadata)
    }
}

/// Takes out of a manifest what a mutation that is waiting would add to the `live` child.
pub fn hold_back_mutation(manifest: &mut Value, own: &Value, live: &Object) {
    let body = manifest.as_object_mut().into_iter().flatten();
    for (name, value) in body.filter(|(name, _)| !NOT_BODY.contains(&name.as_str())) {
        *value = without_additions(value, &own[name]);
    }
    // No edit can take a field out of these, so one that they lack was taken out by the earlier mutation.
    let immutable = if live.key.kind.is_pod() {
        "/spec"
    } else {
        "/spec/template"
    };
    if (live.key.kind.is_pod() || live.key.kind.is_job())
        && let Some((wanted, live)) = manifest
            .pointer_mut(immutable)
            .zip(live.value().pointer(immutable))
    {
        keep_present(wanted, live);
    }
}

fn keep_present(wanted: &mut Value, live: &Value) {
    match (wanted, live) {
        (Value::Object(wanted), Value::Object(live)) => wanted.retain(|name, wanted| {
            live.get(name)
                .inspect(|live| keep_present(wanted, live))
                .is_some()
        }),
        (Value::Array(wanted), Value::Array(live)) if wanted.len() == live.len() => {
            wanted
                .iter_mut()
                .zip(live)
                .for_each(|(wanted, live)| keep_present(wanted, live));
        }
        _ => {}
    }
}

/// The part of a mutated value that the plugin's own value has too.
fn without_additions(mutated: &Value, own: &Value) -> Value {
    match (mutated, own) {
        (Value::Object(mutated), Value::Object(own)) => {
            let shared = mutated.iter().filter_map(|(name, value)| {
                Some((name.clone(), without_additions(value, own.get(name)?)))
            });
            Value::Object(shared.collect())
        }
        (Value::Array(mutated), Value::Array(own)) if mutated.len() == own.len() => mutated
            .iter()
            .zip(own)
            .map(|(mutated, own)| without_additions(mutated, own))
            .collect(),
        (Value::Array(_), Value::Array(_)) => own.clone(),
        _ => mutated.clone(),
    }
}
