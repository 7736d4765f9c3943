//! Lets a decision be made about a parent that a running host is reconciling at the same time.

use std::sync::Arc;

use oarlock_core::model::{GroupKind, Object, ObjectKey, Problem, Query, View};

use crate::DecisionInput;

impl DecisionInput {
    /// The same input, with the parent's children fixed as they are now.
    pub fn with_frozen_children(self) -> Self {
        let view = Frozen {
            parent: self.parent.key.clone(),
            claimants: self.view.claimants(&self.parent.key),
            rest: self.view.clone(),
        };
        Self {
            view: Arc::new(view),
            ..self
        }
    }
}

/// A view in which one parent's children stay as they were, while the live loop goes on writing.
struct Frozen {
    parent: ObjectKey,
    claimants: Vec<Object>,
    rest: Arc<dyn View>,
}

impl View for Frozen {
    fn is_namespaced(&self, kind: &GroupKind) -> Option<bool> {
        self.rest.is_namespaced(kind)
    }

    fn plural(&self, kind: &GroupKind) -> String {
        self.rest.plural(kind)
    }

    fn claimants(&self, _: &ObjectKey) -> Vec<Object> {
        self.claimants.clone()
    }

    fn occupant(&self, key: &ObjectKey) -> Option<Object> {
        // One that has appeared since is the parent's own work, not a name that is taken.
        let namespaced = !self.parent.namespace.is_empty();
        let is_own = |object: &Object| {
            object
                .claimed_parent(&self.parent.kind, namespaced)
                .as_ref()
                == Some(&self.parent)
        };
        self.rest.occupant(key).filter(|occupant| !is_own(occupant))
    }

    fn read(&self, query: &Query) -> Vec<Object> {
        self.rest.read(query)
    }

    fn cluster_info(&self) -> Result<Option<Object>, Problem> {
        self.rest.cluster_info()
    }

    fn has_status(&self, kind: &GroupKind) -> bool {
        self.rest.has_status(kind)
    }

    fn with_content(&self, objects: Vec<Object>) -> Result<Vec<Object>, Problem> {
        self.rest.with_content(objects)
    }
}
