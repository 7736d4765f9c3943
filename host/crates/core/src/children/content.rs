//! Decides whether a child's content has changed since it was written, and whether the plugin or a
//! mutating policy changed it.
//!
//! Two marks on the child answer this. The *digest* covers what was sent: the manifest after the
//! mutating policies, without nulls. The *source* covers the plugin's own body, with its nulls. A
//! child has a source only if the difference can matter: it is `recreate` or `once`, or of a custom
//! kind. One that was written before it needed the mark lacks it.
//!
//! A manifest's *body* is every top-level field that is not in [`NOT_BODY`].

use std::collections::HashMap;

use serde_json::Value;

use super::{check::Wanted, manifest::NOT_BODY};
use crate::model::{
    Health, Object, ObjectKey,
    marks::{ContentDigest, Marks},
};

/// What the host remembers about one parent's children, beyond what their marks record.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// The source of each child that was seen to succeed. The child may be deleted before the next
    /// decision.
    pub succeeded: HashMap<ObjectKey, u64>,
    /// The health of each workload whose Pods show more than its own status does.
    pub health: HashMap<ObjectKey, Health>,
    pub presumed_writes: super::records::PresumedWrites,
}

/// How a wanted manifest differs from the one that was last written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContentChange {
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
    pub change: ContentChange,
    /// The mutating policies would give the body different content, but the plugin's own body is
    /// unchanged. The difference is held back until the child is next created.
    pub mutation_waits: bool,
    /// The digest of the plugin's own content.
    pub source: u64,
    /// Whether the child is one that gets a source mark when it is written.
    pub needs_source: bool,
    /// The digest mark that the child should have.
    pub digest_mark: ContentDigest,
    /// The source mark that the child should have.
    pub source_mark: Option<u64>,
}

impl Content {
    /// Compares a manifest with the `old` marks of the existing child. `mutation_failed` says that
    /// a mutating policy was skipped, so the manifest may lack its changes.
    pub fn compare(
        wanted: &Wanted,
        manifest: &Value,
        old: Option<&Marks>,
        mutation_failed: bool,
    ) -> Self {
        let digest = ContentDigest::of(manifest);
        let own = wanted.unmutated.as_ref().unwrap_or(manifest);
        let is_written_once = wanted.options.recreate || wanted.options.once;
        let old_source = old.and_then(|marks| marks.source);
        let needs_source =
            is_written_once || !wanted.key.kind.is_built_in() || old_source.is_some();
        let source = if needs_source {
            ContentDigest::of_body(own)
        } else {
            digest.body
        };

        let changed = |change| Self {
            change,
            mutation_waits: false,
            source,
            needs_source,
            digest_mark: digest,
            source_mark: needs_source.then_some(source),
        };
        let Some(old_digest) = old.and_then(|marks| marks.digest) else {
            return changed(ContentChange::InPlace);
        };

        let is_same_body = old_digest.body == digest.body;
        let is_same_source = match old_source {
            Some(known) => known == source,
            // The child has no source mark, so only its digest can be compared. A skipped mutation then looks the
            // same as a change by the plugin. Assume that the plugin changed nothing, since a real change can wait.
            None => {
                is_same_body || mutation_failed || old_digest.body == ContentDigest::of(own).body
            }
        };
        match (is_same_body, is_same_source) {
            // The plugin's body has changed, but the digest is the same, as when only null fields differ.
            (true, false) => return changed(ContentChange::InPlace),
            (false, false) => return changed(ContentChange::Body),
            // Only the mutating policies' changes differ. A `recreate` or `once` child keeps its body in that case,
            // and any other child is updated.
            (false, true) if !is_written_once => return changed(ContentChange::InPlace),
            (_, true) => {}
        }

        Self {
            change: if old_digest.metadata == digest.metadata {
                ContentChange::None
            } else {
                ContentChange::Metadata
            },
            mutation_waits: !is_same_body,
            source,
            needs_source,
            digest_mark: ContentDigest {
                body: old_digest.body,
                ..digest
            },
            // A child that is up to date is not written merely to give it the mark.
            source_mark: old_source,
        }
    }

    /// Whether the child's body stays unchanged.
    pub fn keeps_body(&self) -> bool {
        matches!(self.change, ContentChange::None | ContentChange::Metadata)
    }
}

/// Removes from `manifest` what a held-back mutation would add to the `live` child. `own` is the
/// plugin's manifest before any mutation.
pub fn hold_back_mutation(manifest: &mut Value, own: &Value, live: &Object) {
    let body = manifest.as_object_mut().into_iter().flatten();
    for (name, value) in body.filter(|(name, _)| !NOT_BODY.contains(&name.as_str())) {
        *value = without_additions(value, &own[name]);
    }

    // These parts of a Pod or Job are immutable. If the live object lacks a field there, the
    // mutation at its creation removed that field, so it must not be sent.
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

/// Removes from `wanted`, recursively, every field that `live` lacks.
fn keep_present(wanted: &mut Value, live: &Value) {
    match (wanted, live) {
        (Value::Object(wanted), Value::Object(live)) => wanted.retain(|name, wanted| {
            let Some(live) = live.get(name) else {
                return false;
            };
            keep_present(wanted, live);
            true
        }),
        (Value::Array(wanted), Value::Array(live)) if wanted.len() == live.len() => {
            for (wanted, live) in wanted.iter_mut().zip(live) {
                keep_present(wanted, live);
            }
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
