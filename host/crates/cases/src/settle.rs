//! The two checks that `oarlock test` makes of every reconciler. It must give the same answer to
//! the same input, and it must stop making changes when it is shown its own children.

use std::sync::Arc;

use oarlock_core::{
    children::Stage,
    model::{marks::unmarked, text},
};
use oarlock_executor::backend::InMemory;
use serde_json::{Value, json};

use super::{Rendered, Scenario};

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
                "two runs give different answers; random values belong in create-only or renew-on children",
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

    /// Carries out one plan after another in memory, until one changes nothing. Returns the misconduct if a decision
    /// or a write fails, or if the last of `rounds` plans still changes something.
    fn fails_to_settle(&self, rounds: usize) -> Option<Misconduct> {
        let mut scenario = self.clone();
        let mut changed = Vec::new();
        for _ in 0..rounds {
            let decision = scenario.decide();
            match &decision.plan {
                Ok(plan) if plan.delete_parent || decision.stage != Stage::Serve => return None,
                Ok(_) => {}
                Err(problem) => {
                    return Some(Misconduct::new(format!(
                        "it fails when it is fed its own children: {problem}"
                    )));
                }
            }
            let Scenario {
                input, snapshot, ..
            } = &mut scenario;
            // The objects that are patched are among the reads, and the executor must find them with the children.
            let parent = input.parent.key.clone();
            let targets = decision.targets.iter().filter(|it| it.key != parent);
            snapshot
                .children
                .extend(targets.clone().map(|it| (it.key.clone(), it.clone())));
            let written = InMemory::carry_out(
                decision.conclusion(),
                &input.grant,
                &mut input.parent,
                &mut snapshot.children,
            );
            let patched = targets.filter_map(|it| snapshot.children.remove_entry(&it.key));
            Arc::make_mut(&mut snapshot.reads).extend(patched);
            for (external, request) in &written.sent {
                input.memory.presumed_writes.add(external, request);
            }
            if let Some(failure) = written.failures.first() {
                return Some(Misconduct::new(format!(
                    "its answer cannot be carried out: {failure}"
                )));
            }
            changed = written.changed.into_iter().map(|(key, _)| key).collect();
            changed.dedup();
            if changed.is_empty() {
                return None;
            }
            scenario = scenario.reseeded();
        }
        let changed = text::some_of(changed);
        Some(Misconduct::new(format!(
            "it does not settle when it is fed its own children: after {rounds} rounds it still changes {changed}"
        )))
    }
}

/// What must be the same in every run. Of a child that may hold random values, only its name and its epoch
/// are included.
fn repeatable_part(rendered: &Rendered) -> Vec<Value> {
    let steps = rendered.decision.plan.iter().flat_map(|plan| &plan.steps);
    let children = steps.map(|step| {
        step.manifest
            .as_ref()
            .filter(|_| !step.options.may_be_random())
            .map_or_else(
                || json!({"child": step.key.to_string(), "epoch": step.options.epoch}),
                unmarked,
            )
    });
    children
        .chain(rendered.objects.last().cloned())
        .chain(rendered.remarks.iter().map(|remark| remark.as_str().into()))
        .collect()
}
