//! Tells a parent that takes many rounds from one that never settles.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use oarlock_core::{
    children::Plan,
    model::{Object, ObjectKey, Problem, quick_hash, reason, text},
};
use oarlock_engine::Decision;

/// Nearly every parent has settled before this round, so nothing is checked until then.
const FIRST_CHECKED_ROUND: usize = 8;
/// A plugin may well note the time, or make a password, in one round. It must not in this many in a row.
const MOST_UNREPEATABLE_ROUNDS: usize = 4;
/// A parent may take this many rounds, and four more for each of its children, up to `MOST_ROUNDS`.
const SPARE_ROUNDS: usize = 256;
const MOST_ROUNDS: usize = 1000;

/// What is remembered of one run's rounds.
#[derive(Default)]
pub struct Settling {
    /// A hash of the objects after each checked round.
    states: HashSet<u64>,
    unrepeatable_rounds: usize,
}

impl Settling {
    /// Takes note of a decision. `decide_again` makes it a little later, and with other random bytes.
    pub fn note_decision(
        &mut self,
        round: usize,
        decision: &Decision,
        decide_again: impl FnOnce() -> Decision,
    ) {
        let hash = |it: &Decision| it.plan.as_ref().ok().map(hash_of_plan);
        let is_repeatable = round < FIRST_CHECKED_ROUND || hash(decision) == hash(&decide_again());
        self.unrepeatable_rounds = if is_repeatable {
            0
        } else {
            self.unrepeatable_rounds + 1
        };
    }

    /// Fails if the parent will never settle. `objects` are as this round has left them.
    pub fn check(
        &mut self,
        round: usize,
        objects: &BTreeMap<ObjectKey, Object>,
        written: &BTreeSet<ObjectKey>,
    ) -> Result<(), Problem> {
        let cause = if round < FIRST_CHECKED_ROUND || written.is_empty() {
            return Ok(());
        } else if self.unrepeatable_rounds >= MOST_UNREPEATABLE_ROUNDS {
            "keep the time and random values out of what it writes"
        } else if !self.states.insert(hash_of_state(objects)) {
            "it goes round in a circle"
        } else if round >= MOST_ROUNDS.min(SPARE_ROUNDS + 4 * objects.len()) {
            "each of its responses calls for another"
        } else {
            return Ok(());
        };
        let message = format!(
            "it never settles: after {round} reconciles it still changes {}; {cause}",
            text::some_of(written)
        );
        Err(Problem::stalled(reason::CONTENDED, message))
    }
}

/// Hashes what must not depend on the time or on random bytes.
fn hash_of_plan(plan: &Plan) -> u64 {
    let children = plan.steps.iter().map(|step| {
        let content = step
            .manifest
            .as_ref()
            .filter(|_| !step.options.may_be_random());
        (&step.key, content, &step.options.epoch)
    });
    let edit = (&plan.edit.labels, &plan.edit.annotations);
    quick_hash((Vec::from_iter(children), edit, &plan.plugin_status.fields))
}

/// Hashes the objects, without what the cluster makes anew with each write.
fn hash_of_state(objects: &BTreeMap<ObjectKey, Object>) -> u64 {
    let content = |object: &Object| {
        let mut value = object.value();
        for name in ["uid", "resourceVersion", "generation", "creationTimestamp"] {
            value["metadata"][name].take();
        }
        if let Some(status) = value["status"].as_object_mut() {
            status.remove("observedGeneration");
        }
        quick_hash(value)
    };
    quick_hash(Vec::from_iter(objects.values().map(content)))
}
