//! The two checks that `oarlock test` makes of every reconciler. It must give the same answer to
//! the same input, and it must stop making changes when it is shown its own children.

use oarlock_core::{
    children::Stage,
    model::{Object, text},
};
use serde_json::Value;

use super::{Rendered, Scenario, unmarked};

/// The rounds that a plugin gets to settle in, besides two for each rendered object.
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
    /// Makes both checks. `first` is what [`Self::render`] returned for this scenario.
    pub fn misconduct(&self, first: &Rendered) -> Option<Misconduct> {
        let one = repeatable_part(first);
        let other = repeatable_part(&self.reseeded().render());
        if one != other {
            let mut misconduct = Misconduct::new(
                "two runs give different answers; random values belong in create-only children",
            );
            misconduct.answers = Some([one, other]);
            return Some(misconduct);
        }
        if first.failure().is_some() {
            return None;
        }
        self.fails_to_settle(first.objects.len() * 2 + SPARE_ROUNDS)
    }

    fn reseeded(&self) -> Self {
        let mut other = self.clone();
        other.input.seed = Some(self.input.seed.unwrap_or(0).wrapping_add(1));
        other
    }

    /// Carries out one plan after another in memory, until one changes nothing.
    fn fails_to_settle(&self, rounds: usize) -> Option<Misconduct> {
        let mut scenario = self.clone();
        let mut changed = Vec::new();
        for _ in 0..rounds {
            let decision = scenario.decide();
            let parent = scenario.input.parent.clone();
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
                let obstacle = decision.obstacle(&parent, &[], None);
                next["status"] = decision.status(&parent.status(), &parent, obstacle.as_ref());
            } else if let Some(conditions) =
                decision.decorator_conditions(&parent, &scenario.input.grant)
            {
                next["status"]["conditions"] = conditions.into();
            }
            for (key, value) in &plan.edit.labels {
                next["metadata"]["labels"][key] = value.as_str().into();
            }
            for (key, value) in &plan.edit.annotations {
                next["metadata"]["annotations"][key] = value.clone().into();
            }
            if next != parent.value() {
                changed.push(parent.key.clone());
            }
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

/// What must be the same in every run. A create-only child may hold random values, so only its name
/// is included.
fn repeatable_part(rendered: &Rendered) -> Vec<Value> {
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
