//! What a candidate revision would do that the current one would not. Nothing is written.

use std::collections::{BTreeMap, HashMap};

use oarlock_core::{
    children::{ChildState, OwnershipPatch, Plan, Stage, Step, Write, status},
    model::{Mask, Object, ObjectKey, Problem, marks, marks::unmarked, pods, reason, text},
    rollout::Rehearsed,
};
use serde_json::Value;

use crate::{Decision, DecisionInput, FindStray, Revision, decide};

const SAMPLES: usize = 5;
/// How many parents are kept to choose a canary from.
const ELIGIBLE: usize = 32;

/// What would happen to one object. The variants are ordered with the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    /// Someone else's object has its name, so nothing is written.
    Block,
    Delete,
    Recreate,
    /// It stops being retained, so it will be deleted with its parent or when an answer omits it.
    Unretain,
    /// It exists, and becomes the parent's.
    Adopt,
    Create,
    Update,
}

/// What a candidate revision would do to one object.
pub struct Change {
    pub verb: Verb,
    pub key: ObjectKey,
    /// What the current revision wants, where that is known.
    pub before: Option<Value>,
    pub live: Option<Object>,
    pub after: Option<Value>,
    /// It waits for a person, or for the approval of this rollout.
    is_held: bool,
    /// For [`Verb::Adopt`]: the step, with which a caller can ask the API server what would change.
    pub step: Option<Box<Step>>,
}

impl Change {
    fn new(verb: Verb, key: &ObjectKey, live: Option<&Object>) -> Self {
        Self {
            verb,
            key: key.clone(),
            before: None,
            live: live.cloned(),
            after: None,
            is_held: false,
            step: None,
        }
    }

    /// Whether it replaces running Pods, or starts new ones.
    fn starts_pods(&self) -> bool {
        let Some(after) = self
            .after
            .as_ref()
            .filter(|_| pods::is_workload(&self.key.kind))
        else {
            return false;
        };
        let part = if self.key.kind.is_pod() {
            "/spec"
        } else {
            "/spec/template"
        };
        let is_same = self
            .before
            .as_ref()
            .is_some_and(|it| it.pointer(part) == after.pointer(part));
        after["spec"]["replicas"] != 0 && !is_same
    }
}

/// What the candidate would do to one parent.
pub struct Effect {
    pub parent: Object,
    pub children: usize,
    pub failure: Option<Problem>,
    /// Whether the parent works with the current revision. Only then does `failure` count against
    /// the candidate.
    pub works: bool,
    /// Whether it is ready today. That is worked out only if the candidate would change something.
    is_ready: bool,
    pub changes: Vec<Change>,
    pub mask: Mask,
}

/// Compares the candidate, which is `input.revision`, with the current revision on one parent.
/// Returns `None` if no plugin is called for the parent, as when it is paused or names another version.
pub fn rehearse(
    input: &DecisionInput,
    current: Option<&Revision>,
    find_stray: &FindStray<'_>,
) -> Option<Effect> {
    // Both revisions must see the same children, the same time and the same random bytes.
    let mut input = DecisionInput {
        seed: Some(0),
        resync: false,
        gate: Default::default(),
        ..input.clone()
    };
    if input.version_obstacle(&input.revision).is_some() {
        return None;
    }
    let candidate = input.decide_with_strays(find_stray);
    let children = input.view.claimants(&input.parent.key);
    let parent = &input.parent;
    if !matches!(candidate.stage, Stage::Serve | Stage::Finalize) {
        return None;
    }
    let failure = failure(&candidate, parent);
    let changes = match &candidate.plan {
        Ok(plan) => changes(plan, parent, &children),
        Err(_) => Vec::new(),
    };
    let mut effect = Effect {
        parent: parent.clone(),
        children: children.len(),
        failure,
        works: true,
        is_ready: false,
        changes,
        mask: candidate.mask,
    };
    if effect.failure.is_none() && effect.changes.is_empty() {
        return Some(effect);
    }
    let Some(current) = current.filter(|it| input.version_obstacle(it).is_none()) else {
        // A parent that waits for the candidate's version has worked until now, unless it is new.
        effect.works = status::reported_obstacle(&parent.status())
            .is_none_or(|it| it.reason == reason::AWAITING_VERSION && !children.is_empty());
        effect.is_ready = effect.works;
        return Some(effect);
    };

    let today = decide(&DecisionInput {
        revision: current.clone(),
        trial: None,
        ..input.clone()
    });
    // If a read has failed, the candidate has not really been tried on this parent. Setting `works` makes that
    // failure count against the candidate, whatever the current revision does.
    let candidate_read_failed = effect
        .failure
        .as_ref()
        .is_some_and(|it| it.reason == reason::READ_FAILED);
    effect.works = candidate_read_failed || works_today(&today, parent, effect.failure.as_ref());
    effect.is_ready = today.obstacle(parent).is_none();
    if let Ok(plan) = &today.plan {
        let pending = self::changes(plan, parent, &children);
        compare_with_current(&mut effect.changes, plan, &pending);
    }
    effect.mask.extend(today.mask);
    Some(effect)
}

/// Whether the parent works with the current revision, whose decision is `today`.
fn works_today(today: &Decision, parent: &Object, candidate_failure: Option<&Problem>) -> bool {
    let Some(problem) = failure(today, parent) else {
        return true;
    };
    // The grant may have been narrowed together with the change of plugin. If only that makes the
    // current revision fail, the parent still counts as one that works.
    problem.reason == reason::NOT_GRANTED && Some(&problem) != candidate_failure
}

/// The problem to count as a revision's failure: there is no plan, or the parent is stalled for any
/// reason but a failed child or a held delete.
fn failure(decision: &Decision, parent: &Object) -> Option<Problem> {
    let obstacle = decision.obstacle(parent)?;
    let is_stalled = obstacle.stalled
        && ![reason::CHILD_FAILED, reason::PRUNE_HELD].contains(&&*obstacle.reason);
    (decision.plan.is_err() || is_stalled).then_some(obstacle)
}

/// Every change in the plan, including those that still wait for another child.
fn changes(plan: &Plan, parent: &Object, children: &[Object]) -> Vec<Change> {
    let mut all = Vec::new();
    for step in &plan.steps {
        let verb = match step.write {
            _ if step.state == ChildState::Taken => Verb::Block,
            _ if step.state == ChildState::Held => Verb::Recreate,
            write if write != Some(Write::Recreate) && adopts(step) => Verb::Adopt,
            Some(Write::Create) => Verb::Create,
            Some(Write::Update) => Verb::Update,
            Some(Write::Recreate) if replaces_finished_run(step) => Verb::Create,
            Some(Write::Recreate) => Verb::Recreate,
            Some(Write::Repair | Write::Resync) | None => continue,
        };
        all.push(Change {
            after: step
                .manifest_in_effect()
                .filter(|_| step.write.is_some() || verb == Verb::Recreate),
            step: (verb == Verb::Adopt).then(|| Box::new(step.clone())),
            ..Change::new(verb, &step.key, step.existing.as_ref())
        });
    }

    for step in plan.steps.iter().filter(|step| step.loses_retention()) {
        all.push(Change::new(
            Verb::Unretain,
            &step.key,
            step.existing.as_ref(),
        ));
    }

    // A held child that has a step is a recreate, and was added above. One without a step is a held prune.
    let is_left_out = |held: &&Object| !plan.steps.iter().any(|step| step.key == held.key);
    let mut deleted: Vec<&Object> = plan.deletes.iter().chain(&plan.to_prune).collect();
    deleted.extend(plan.held.iter().filter(is_left_out));
    if plan.delete_parent {
        deleted.push(parent);
        deleted.extend(children.iter().filter(|child| !child.is_retained()));
    }
    for object in deleted {
        all.push(Change::new(Verb::Delete, &object.key, Some(object)));
    }
    for change in &mut all {
        change.is_held = plan.held.iter().any(|held| held.key == change.key);
    }
    all
}

/// The objects that count against `maxDeletes`.
pub(crate) fn deletes_of(plan: &Plan, parent: &Object, children: &[Object]) -> Vec<Object> {
    let all = changes(plan, parent, children).into_iter();
    let deletes =
        all.filter(|it| matches!(it.verb, Verb::Delete | Verb::Recreate | Verb::Unretain));
    deletes.filter_map(|change| change.live).collect()
}

/// Whether the step adopts an object that no WasmController has written, or takes one over.
fn adopts(step: &Step) -> bool {
    let is_foreign = |it: &Object| !it.deleting && it.label(marks::CONTROLLER).is_none();
    step.ownership_patch == Some(OwnershipPatch::TakeOver)
        || step.existing.as_ref().is_some_and(is_foreign)
}

/// Whether the step replaces a `once` Job or Pod that has succeeded. That loses nothing, so it counts
/// as the create that it would be if Kubernetes had collected the old one.
fn replaces_finished_run(step: &Step) -> bool {
    let runs_to_an_end = step.key.kind.is_job() || step.key.kind.is_pod();
    step.options.once
        && runs_to_an_end
        && step.existing.as_ref().is_some_and(|old| old.has_succeeded)
}

/// Drops the changes that the current revision is about to make anyway, and sets `before` on the
/// rest. `today` is the current revision's plan, and `pending` holds that plan's changes.
fn compare_with_current(changes: &mut Vec<Change>, today: &Plan, pending: &[Change]) {
    let wanted: HashMap<_, _> = today.steps.iter().map(|step| (&step.key, step)).collect();
    let content = |change: &Change| change.after.as_ref().map(unmarked);
    let pending_after: BTreeMap<_, _> = pending
        .iter()
        .map(|change| ((&change.key, change.verb, change.is_held), content(change)))
        .collect();
    // An adoption is never dropped. A new grant may be its cause, and both revisions were decided
    // under that grant.
    changes.retain(|change| {
        change.verb == Verb::Adopt
            || pending_after.get(&(&change.key, change.verb, change.is_held))
                != Some(&content(change))
    });
    // Set `before` on each change. Drop an update if the current revision ignores some of the child's fields and the
    // two manifests are equal apart from their marks.
    changes.retain_mut(|change| {
        // If the current revision leaves the child's content alone, its manifest does not say what the child holds.
        let step = wanted.get(&change.key).filter(|it| !it.ignores_manifest());
        change.before = step.and_then(|step| step.manifest_in_effect());
        let changes_only_ignored = step.is_some_and(|it| !it.ignored.is_empty())
            && change.before.as_ref().map(unmarked) == change.after.as_ref().map(unmarked);
        change.verb != Verb::Update || !changes_only_ignored
    });
}

/// Adds up the effects on all of a controller's parents.
#[derive(Default)]
pub struct Tally {
    sum: Rehearsed,
    /// Samples of the deletes. Index 0 is for objects that hold data or whose delete is held, and index 1 for the
    /// rest.
    deletions: [Vec<String>; 2],
    /// The UIDs for [`Rehearsed::deleted`] that come after those of the objects that hold data.
    deleted_without_data: Vec<Box<str>>,
    /// Some ready parents whose children would change without starting new Pods. They are offered as canaries only if
    /// no eligible parent would start Pods.
    changed_without_pods: Vec<Box<str>>,
}

impl Tally {
    pub fn add(&mut self, effect: &Effect) {
        let sum = &mut self.sum;
        let parent = &effect.parent;
        sum.parents += 1;
        sum.children += effect.children as i64;
        if effect.is_ready && effect.failure.is_none() && !effect.changes.is_empty() {
            let eligible = match effect.changes.iter().any(Change::starts_pods) {
                true => &mut sum.eligible,
                false => &mut self.changed_without_pods,
            };
            if eligible.len() < ELIGIBLE {
                eligible.push(parent.uid.clone());
            }
        }
        if let Some(failure) = &effect.failure {
            sum.failing.push(parent.uid.clone());
            sum.failed += i64::from(effect.works);
            if effect.works && sum.samples.len() < SAMPLES {
                sum.samples
                    .push(text::clipped(&format!("{}: {failure}", parent.key), 512));
            }
        }
        for Change {
            verb,
            key,
            live,
            is_held,
            ..
        } in &effect.changes
        {
            match verb {
                Verb::Create => sum.create += 1,
                Verb::Adopt | Verb::Update => sum.update += 1,
                // A blocked child makes its parent fail, and that failure is counted above.
                Verb::Block => {}
                Verb::Delete | Verb::Recreate | Verb::Unretain => {
                    sum.delete += 1;
                    let holds_data = key.kind.holds_data() || *is_held;
                    if holds_data && *verb != Verb::Unretain {
                        sum.with_data.push(key.to_string());
                    }
                    let samples = &mut self.deletions[usize::from(!holds_data)];
                    let uids = match holds_data {
                        true => &mut sum.deleted,
                        false => &mut self.deleted_without_data,
                    };
                    uids.extend(live.iter().map(|object| object.uid.clone()));
                    if samples.len() < SAMPLES {
                        let fate = match verb {
                            Verb::Recreate => "would be recreated",
                            Verb::Unretain => "would no longer be retained",
                            _ => "would be deleted",
                        };
                        samples.push(format!("{}: {key} {fate}", parent.key));
                    }
                }
            }
        }
    }

    pub fn finish(mut self) -> Rehearsed {
        self.sum
            .samples
            .extend(self.deletions.concat().into_iter().take(SAMPLES));
        self.sum.deleted.append(&mut self.deleted_without_data);
        if self.sum.eligible.is_empty() {
            self.sum.eligible = self.changed_without_pods;
        }
        self.sum
    }
}
