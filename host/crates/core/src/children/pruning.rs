//! Decides which of the children that an answer leaves out are deleted now, and which wait for a person.

use std::collections::BTreeSet;

use super::{ChildState, Plan, PlanContext, Step, Write, order};
use crate::model::{Object, ObjectKey, Problem, marks, reason, record, text};

impl PlanContext<'_> {
    /// Whether a person has named this object in the parent's annotation [`marks::PRUNE`].
    pub fn is_confirmed(&self, object: &Object) -> bool {
        confirmed_uids(self.parent).contains(&*object.uid)
    }

    /// Whether pruning or recreating this child must wait for a person.
    pub(super) fn holds_prune(&self, child: &Object) -> bool {
        self.awaits_confirmation(child) && record::is_lost_if_deleted(child)
    }

    /// Whether the grant asks a person to confirm this child's deletion, and nobody has.
    pub(super) fn awaits_confirmation(&self, child: &Object) -> bool {
        !child.deleting
            && self
                .grant
                .confirms_prune(&child.key, &self.family.own_namespaces)
            && !self.released.is_approved(child)
            && !self.is_confirmed(child)
    }
}

fn confirmed_uids(parent: &Object) -> BTreeSet<String> {
    let annotation = parent.annotation(marks::PRUNE).unwrap_or_default();
    let uids = annotation.split(',').map(str::trim);
    uids.filter(|uid| !uid.is_empty()).map(Into::into).collect()
}

/// The obstacle of a parent whose deletes are held. `cause` is the start of its message.
pub fn held_problem(parent: &ObjectKey, cause: &str) -> Problem {
    let mut command = format!(
        "oarlock prune {}/{}",
        parent.kind.kind.to_lowercase(),
        parent.name
    );
    if !parent.namespace.is_empty() {
        command += &format!(" -n {}", parent.namespace);
    }
    Problem::stalled(
        reason::PRUNE_HELD,
        format!("{cause}; to confirm that, run `{command}`"),
    )
}

impl Plan {
    pub(super) fn held_prunes(&self, parent: &Object) -> Option<Problem> {
        let children = text::some_of(self.held.iter().map(|child| &child.key));
        let cause = match self.leaving {
            _ if children.is_empty() => return None,
            Some(_) => {
                format!("it is no longer selected, so {children} would be deleted with its data")
            }
            None => format!("the plugin's answer would delete {children}, which may hold data"),
        };
        Some(held_problem(&parent.key, &cause))
    }

    /// Removes from the parent's annotation [`marks::PRUNE`] each child that the answer wants again, so that an old
    /// confirmation cannot allow a later delete. A decorator skips this, since it may have no right to change its
    /// parent.
    pub(super) fn withdraw_confirmations(&mut self, context: PlanContext<'_>) {
        let mut uids = confirmed_uids(context.parent);
        let count = uids.len();
        if count == 0 || context.grant.decorates() {
            return;
        }
        let is_deleted_by_write =
            |step: &Step| step.external().is_some_and(|it| it.write.is_some());
        let stays =
            |step: &&Step| !step.creates() && !step.loses_retention() && !is_deleted_by_write(step);
        let staying = self.steps.iter().filter(stays);
        for child in staying.filter_map(|step| step.existing.as_ref()) {
            uids.remove(&*child.uid);
        }
        if uids.len() < count {
            let rest = (!uids.is_empty()).then(|| Vec::from_iter(uids).join(","));
            self.edit.annotations.insert(marks::PRUNE.into(), rest);
        }
    }

    /// The left-out children that are deleted first: those that come last in the creation order.
    pub fn first_to_go(&self) -> impl Iterator<Item = &Object> {
        order::first_to_go(self.to_prune.iter().chain(&self.terminating))
    }

    /// Whether some left-out child waits for others to go first.
    pub fn holds_back_prunes(&self) -> bool {
        self.first_to_go().count() < self.to_prune.len() + self.terminating.len()
    }

    /// The left-out children to delete in this reconcile. There are none while a child of the answer
    /// cannot be written yet.
    ///
    /// `stuck` holds the indexes of the steps whose update can never succeed, because it changes an immutable field.
    /// The prunes do not wait for those steps. But a left-out child stays if the live object of such a step may still
    /// depend on it.
    pub fn due_prunes(&self, stuck: &[usize]) -> Vec<Object> {
        let stuck_and_followers = self.with_followers(stuck);
        let is_in_the_way =
            |(index, step): (usize, &Step)| match stuck_and_followers.contains(&index) {
                // A child that is yet to be created may be meant to replace one that is left out.
                true => step.creates() && !step.options.once,
                false => matches!(
                    step.state,
                    ChildState::Waiting(_) | ChildState::Leaving | ChildState::Taken
                ),
            };
        if self.steps.iter().enumerate().any(is_in_the_way) {
            return Vec::new();
        }
        let outdated_objects = || {
            stuck_and_followers
                .iter()
                .filter_map(|index| self.steps[*index].existing.as_ref())
        };
        let is_needed = |child: &&Object| outdated_objects().any(|user| may_depend_on(user, child));
        let left_out = self.to_prune.iter().chain(&self.terminating);
        let unneeded: Vec<_> = left_out.filter(|child| !is_needed(child)).collect();
        let first = order::first_to_go(unneeded.iter().copied());
        first.filter(|child| !child.deleting).cloned().collect()
    }

    /// These steps, and all that wait for one of them.
    pub fn with_followers(&self, steps: &[usize]) -> BTreeSet<usize> {
        let mut all = BTreeSet::from_iter(steps.iter().copied());
        loop {
            let follows = |step: &Step| {
                let is_awaited = |index: &usize| match &step.state {
                    ChildState::Waiting(key) => self.steps[*index].key == *key,
                    _ => step.needs.contains(index),
                };
                all.iter().any(is_awaited)
            };
            let is_new = |index: &usize| !all.contains(index) && follows(&self.steps[*index]);
            let more: Vec<_> = (0..self.steps.len()).filter(is_new).collect();
            if more.is_empty() {
                return all;
            }
            all.extend(more);
        }
    }
}

/// Guesses whether the live object `user` needs `child`. It may if it mentions the child's name outside its metadata,
/// or if it runs Pods and the child is an RBAC object. Nothing depends on a Job or a CronJob.
fn may_depend_on(user: &Object, child: &Object) -> bool {
    let kind = &child.key.kind;
    if *kind.group == *"batch" {
        return false;
    }
    let mut content = user.value();
    // This removes the metadata, so that it is not searched.
    content["metadata"].take();
    let runs_pods = content["spec"]["template"].is_object() || user.key.kind.is_pod();
    let content = content.to_string();
    let mut words = content.split(|it: char| !it.is_ascii_alphanumeric() && it != '-');
    // The split above also cuts names at `.` and `:`, so only the first part of the child's name is looked for.
    let first_word = child.key.name.split(['.', ':']).next();
    words.any(|word| Some(word) == first_word)
        || (runs_pods && *kind.group == *"rbac.authorization.k8s.io")
}

impl Step {
    /// Whether the step takes the `retain` mark off a child that it leaves in place.
    pub fn loses_retention(&self) -> bool {
        let is_retained = self
            .existing
            .as_ref()
            .is_some_and(|child| child.is_retained());
        is_retained
            && !self.marks.retain
            && self.ownership_patch.is_some()
            && self.write != Some(Write::Recreate)
    }
}
