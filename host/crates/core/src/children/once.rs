//! The record of the `once` children that have succeeded. It is an annotation on the parent,
//! because it must outlive those children.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::{Digest, Object, ObjectKey, marks};

/// The field of a Job's spec that makes Kubernetes delete the Job after it has finished.
pub const TTL: &str = "ttlSecondsAfterFinished";

/// The recorded successes, each of which is an [`entry`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Successes(pub BTreeSet<String>);

impl Successes {
    pub fn recorded_on(parent: &Object, controller: &str) -> Self {
        let record = parent
            .annotation(&marks::once(controller))
            .unwrap_or_default();
        Self(record.split_terminator(',').map(str::to_owned).collect())
    }

    /// The value of the annotation, or `None` if there are no successes.
    pub fn to_annotation(&self) -> Option<String> {
        let entries: Vec<_> = self.0.iter().map(String::as_str).collect();
        (!entries.is_empty()).then(|| entries.join(","))
    }
}

/// Identifies one child with one content. It uses the parent's name and not its UID, so it still
/// matches after a restore from a backup, but not on a copy of the parent under another name.
pub fn entry(parent: &ObjectKey, child: &ObjectKey, source: u64) -> String {
    let parent = parent.to_mark();
    let child = child.to_mark();
    Digest::of(format!("{parent}\n{child}\n{source:016x}")).short()
}

pub fn has_ttl(key: &ObjectKey, manifest: &Value) -> bool {
    key.kind.is_job() && !manifest["spec"][TTL].is_null()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_the_same_in_every_release() {
        let entry = entry(
            &ObjectKey::of_namespace("parent"),
            &ObjectKey::of_namespace("child"),
            1,
        );
        assert_eq!(entry, "af5283accd5f");
    }
}
