//! Lets a decision be made about a parent that a running host is reconciling at the same time.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use oarlock_core::{
    children::Write,
    model::{GroupKind, Object, ObjectKey, Problem, Query, View},
};

use crate::{Decision, DecisionInput, decide};

/// Looks up a stray: an object that has a wanted child's name, but is not in the view because it
/// lacks the controller's label.
pub type FindStray<'a> = dyn Fn(&ObjectKey) -> Option<Object> + Send + Sync + 'a;

/// A plugin that is shown the strays may name further children. This limits how often it is asked.
const MOST_DECISIONS: usize = 4;

impl DecisionInput {
    /// The same input, with the parent's children fixed as they are now.
    pub fn with_frozen_children(self) -> Self {
        Self {
            view: Arc::new(Frozen::of(&self)),
            ..self
        }
    }

    /// Decides, looks for a stray under the name of each child to be created, and decides again if
    /// there are any. A running host finds the same strays when its creates fail.
    ///
    /// Afterwards `self.view` holds the strays, and the parent's children are frozen in it.
    pub fn decide_with_strays(&mut self, find_stray: &FindStray<'_>) -> Decision {
        let mut view = Frozen::of(self);
        let mut looked_up = HashSet::new();
        let mut decisions = 0;
        loop {
            self.view = Arc::new(view.clone());
            let decision = decide(self);
            decisions += 1;

            // `insert` records each name and returns false for a known one, so each name is looked up only once.
            let steps = decision.plan.iter().flat_map(|plan| &plan.steps);
            let strays: Vec<_> = steps
                .filter(|step| {
                    step.write == Some(Write::Create) && looked_up.insert(step.key.clone())
                })
                .filter_map(|step| find_stray(&step.key))
                .collect();
            if strays.is_empty() || decisions == MOST_DECISIONS {
                return decision;
            }
            for stray in strays {
                view.add(stray);
            }
        }
    }
}

/// A view in which one parent's children stay as they were, while the live loop goes on writing.
#[derive(Clone)]
struct Frozen {
    parent: ObjectKey,
    claimants: Vec<Object>,
    strays: HashMap<ObjectKey, Object>,
    /// The live view, which answers everything else.
    rest: Arc<dyn View>,
}

impl Frozen {
    fn of(input: &DecisionInput) -> Self {
        Self {
            parent: input.parent.key.clone(),
            claimants: input.view.claimants(&input.parent.key),
            strays: HashMap::new(),
            rest: input.view.clone(),
        }
    }

    fn add(&mut self, stray: Object) {
        if stray.claims(&self.parent) {
            self.claimants.push(stray.clone());
        }
        self.strays.insert(stray.key.clone(), stray);
    }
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
        if let Some(stray) = self.strays.get(key) {
            return Some(stray.clone());
        }
        // A child that the live loop has created since the freeze must not count as a taken name.
        self.rest
            .occupant(key)
            .filter(|occupant| !occupant.claims(&self.parent))
    }

    fn read(&self, query: &Query) -> Vec<Object> {
        self.rest.read(query)
    }

    fn check_readable(&self, api_version: &str, kind: &str) -> Result<(), Problem> {
        self.rest.check_readable(api_version, kind)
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
