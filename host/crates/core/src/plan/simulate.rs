//! Executes a plan on objects in memory, as a cluster would in which nothing else acts.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Plan, Step, Write, owner_reference};
use crate::model::{Object, ObjectKey, marks};

impl Plan {
    /// Returns the keys of the children that it changed.
    pub fn simulate(
        &self,
        controller: &str,
        parent: &Object,
        children: &mut BTreeMap<ObjectKey, Object>,
    ) -> Vec<ObjectKey> {
        let mut changed = Vec::new();
        for step in self.steps.iter().filter(|step| step.acts()) {
            match outcome(step, controller, parent).and_then(|value| Object::parse(value).ok()) {
                Some(child) => children.insert(step.key.clone(), child.into_applied()),
                None => children.remove(&step.key),
            };
            changed.push(step.key.clone());
        }
        for gone in self.deletes.iter().chain(&self.due_prunes()) {
            children.remove(&gone.key);
            changed.push(gone.key.clone());
        }
        changed
    }
}

/// `None` if the step deletes the child.
fn outcome(step: &Step, controller: &str, parent: &Object) -> Option<Value> {
    let mut child = match (step.due(), &step.existing) {
        (Some(Write::Recreate), _) => return None,
        (Some(_), existing) => step.payload(existing.as_ref(), false)?,
        (None, existing) => {
            let existing = existing.as_ref()?;
            let digest = existing.marks.as_ref().and_then(|old| old.digest);
            step.claimed(existing.value(), controller, parent, digest)
        }
    };
    let old = step
        .existing
        .as_ref()
        .map(|old| old.value())
        .unwrap_or_default();
    child["metadata"]["uid"] = old["metadata"]["uid"]
        .as_str()
        .map_or_else(|| step.key.to_mark(), str::to_owned)
        .into();
    if let Some(status) = old.get("status") {
        child["status"] = status.clone();
    }
    Some(child)
}

impl Step {
    /// The object with this step's marks and owner, and with `digest` as that of its content.
    pub fn claimed(
        &self,
        mut object: Value,
        controller: &str,
        parent: &Object,
        digest: Option<marks::ContentDigest>,
    ) -> Value {
        let metadata = &mut object["metadata"];
        metadata["labels"][marks::CONTROLLER] = controller.into();
        metadata["ownerReferences"] =
            json!(Vec::from_iter(self.owned.then(|| owner_reference(parent))));
        let mut annotations = metadata["annotations"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        // The source stands for the same content as the digest.
        let source = self.marks.source.filter(|_| digest == self.marks.digest);
        annotations.extend(
            marks::Marks {
                digest,
                source,
                ..self.marks.clone()
            }
            .annotations(&self.key),
        );
        annotations.retain(|_, value| !value.is_null());
        metadata["annotations"] = annotations.into();
        object
    }
}
