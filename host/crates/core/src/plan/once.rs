//! The record of the `once` children that have succeeded. It is an annotation on the parent, since it
//! must outlive those children.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::{Digest, Object, ObjectKey, marks};

/// The field of a Job's spec that has Kubernetes delete it when it has finished.
pub const TTL: &str = "ttlSecondsAfterFinished";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Successes(pub BTreeSet<String>);

impl Successes {
    pub fn recorded_on(parent: &Object, controller: &str) -> Self {
        let record = parent
            .annotation(&marks::once(controller))
            .unwrap_or_default();
        Self(record.split_terminator(',').map(str::to_owned).collect())
    }

    /// `None` if there are none.
    pub fn to_annotation(&self) -> Option<String> {
        let entries: Vec<_> = self.0.iter().map(String::as_str).collect();
        (!entries.is_empty()).then(|| entries.join(","))
    }
}

/// Stands for one child with one content. It names the parent and not its UID, so that it holds after a
/// restore from a backup, and not on a copy of the parent under another name.
pub fn entry(parent: &ObjectKey, child: &ObjectKey, source: u64) -> String {
    Digest::of(format!(
        "{}\n{}\n{source:016x}",
        parent.to_mark(),
        child.to_mark()
    ))
    .short()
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
