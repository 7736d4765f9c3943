//! The two laws that `test` holds every reconciler to: the same question gets the same answer, and
//! an answer that is acted on comes to rest.

use oarlock_core::{
    model::{Object, text},
    plan::Stage,
};
use serde_json::Value;

use super::{Rendered, Scenario, unmarked};

const SPARE_ROUNDS: usize = 10;

/// A fault that fails a case whatever the case expects.
pub struct Misconduct {
    pub description: String,
    /// The two answers, if the fault is that they differ.
    pub answers: Option<[Vec<Value>; 2]>,
}

impl Misconduct {
    pub fn new(description: impl Into<String>) -> Self {
        Self {
            description: description.into(),
            answers: None,
        }
    }
}

impl Scenario {
    /// The law that it breaks, if any.
    pub fn misconduct(&self, first: &Rendered) -> Option<Misconduct> {
        let (one, other) = (lasting_part(first), lasting_part(&self.reseeded().render()));
        if one != other {
            let mut misconduct = Misconduct::new(
                "two runs give different answers; random values belong in create-only children",
            );
            misconduct.answers = Some([one, other]);
            return Some(misconduct);
        }
        first
            .failure()
            .is_none()
            .then(|| self.unrest(first.objects.len() * 2 + SPARE_ROUNDS))?
    }

    fn reseeded(&self) -> Self {
        let mut other = self.clone();
        other.input.seed = Some(self.input.seed.unwrap_or(0).wrapping_add(1));
        other
    }

    fn unrest(&self, rounds: usize) -> Option<Misconduct> {
        let (mut scenario, mut changed) = (self.clone(), Vec::new());
        for _ in 0..rounds {
            let (decision, parent) = (scenario.decide(), scenario.input.parent.clone());
            let plan = match &decision.plan {
                Ok(plan) if plan.delete_parent || decision.stage != Stage::Serve => return None,
                Ok(plan) => plan,
                Err(problem) => {
                    return Some(Misconduct::new(format!(
                        "it fails when it is fed its own children: {problem}"
                    )));
                }
            };
            changed = plan.simulate(
                &scenario.input.grant.controller,
                &parent,
                &mut scenario.snapshot.children,
            );
            let mut next = parent.value();
            if !scenario.input.grant.decorates() {
                next["status"] = decision.status(
                    &parent.status(),
                    &parent,
                    decision.obstacle(&parent, &[], None).as_ref(),
                );
            }
            plan.edit
                .labels
                .iter()
                .for_each(|(key, value)| next["metadata"]["labels"][key] = value.as_str().into());
            plan.edit.annotations.iter().for_each(|(key, value)| {
                next["metadata"]["annotations"][key] = value.clone().into()
            });
            changed.extend((next != parent.value()).then(|| parent.key.clone()));
            if changed.is_empty() {
                return None;
            }
            scenario.input.parent = Object::parse(next).ok()?;
            scenario = scenario.reseeded();
        }
        let changed = text::some_of(changed);
        Some(Misconduct::new(format!(
            "it does not settle when it is fed its own children: after {rounds} rounds it still changes {changed}"
        )))
    }
}

/// The objects, with only the names of those that are written once.
fn lasting_part(rendered: &Rendered) -> Vec<Value> {
    let steps = rendered.decision.plan.iter().flat_map(|plan| &plan.steps);
    let children = steps.map(|step| {
        step.manifest
            .as_ref()
            .filter(|_| !step.create_only)
            .map_or(step.key.to_string().into(), unmarked)
    });
    children
        .chain(rendered.objects.last().cloned())
        .chain(rendered.remarks.iter().map(|remark| remark.as_str().into()))
        .collect()
}
