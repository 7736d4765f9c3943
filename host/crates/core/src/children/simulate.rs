//! Executes a plan on objects in memory, as a cluster would in which nothing else acts.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Plan, Step, Write, owner_reference};
use crate::model::{Object, ObjectKey, marks};

impl Plan {
    /// Applies the plan to `children`, and returns the keys of those that it changed.
    pub fn simulate(
        &self,
        controller: &str,
        parent: &Object,
        children: &mut BTreeMap<ObjectKey, Object>,
    ) -> Vec<ObjectKey> {
        let mut changed = Vec::new();
        for step in self.steps.iter().filter(|step| step.acts()) {
            match child_after(step, controller, parent).and_then(|value| Object::parse(value).ok())
            {
                Some(child) => {
                    children.insert(step.key.clone(), child.into_applied_without(&step.ignored))
                }
                None => children.remove(&step.key),
            };
            changed.push(step.key.clone());
        }
        for gone in self.deletes.iter().chain(&self.due_prunes(&[])) {
            children.remove(&gone.key);
            changed.push(gone.key.clone());
        }
        changed
    }
}

/// The child as it is after the step, or `None` if the step deletes it.
fn child_after(step: &Step, controller: &str, parent: &Object) -> Option<Value> {
    let mut child = match (step.due(), &step.existing) {
        (Some(Write::Recreate), _) => return None,
        (Some(_), existing) => step.payload(existing.as_ref(), false)?,
        (None, existing) => {
            let existing = existing.as_ref()?;
            let digest = existing.marks.as_ref().and_then(|old| old.digest);
            step.claimed(existing.value(), controller, parent, digest)
        }
    };

    // Fill in what the API server would: the UID and the existing status.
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
    /// Returns the object with this step's marks and ownerReference, but with `digest` as its
    /// digest mark.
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
        // The source and the digest must describe the same content.
        let source = self.marks.source.filter(|_| digest == self.marks.digest);
        let new_marks = marks::Marks {
            digest,
            source,
            ..self.marks.clone()
        };
        annotations.extend(new_marks.annotations(&self.key));
        annotations.retain(|_, value| !value.is_null());
        metadata["annotations"] = annotations.into();
        object
    }
}
