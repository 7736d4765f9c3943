//! Decides which stage of its life a parent is in, and plans its teardown.

use super::{
    Checked, ChildState, ParentEdit, Plan, PlanContext, Step, order, ownership::is_container,
    plan::PlanMode,
};
use crate::model::{Object, ObjectKey, marks};

/// What the host does next for a parent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Do nothing. The parent is not this controller's, is paused, or must wait for Kubernetes.
    Ignore,
    /// Call `reconcile`.
    Serve,
    /// Call `finalize`.
    Finalize,
    /// Delete the remaining children, in the reverse of their creation order.
    Dismantle,
    /// Remove the finalizer, and leave every child.
    Release,
}

impl Stage {
    pub fn of(context: PlanContext<'_>) -> Self {
        let parent = context.parent;
        let grant = context.grant;
        let finalizer = marks::finalizer(&grant.controller);
        let selected = grant.selects(parent);
        let has_finalizer = parent.has_finalizer(&finalizer);
        let release_or_ignore = if has_finalizer {
            Self::Release
        } else {
            Self::Ignore
        };

        if !selected && !grant.decorates() {
            return release_or_ignore;
        }
        if parent.paused || (parent.deleting && !has_finalizer) {
            return Self::Ignore;
        }
        if selected && !parent.deleting {
            return Self::Serve;
        }

        // From here on, the parent is being deleted, or is decorated and no longer selected.
        if parent.deleting && is_orphaning(context) {
            return release_or_ignore;
        }
        // While this finalizer is there, the garbage collector would also delete any clean-up
        // child.
        if parent.deleting && parent.has_finalizer("foregroundDeletion") {
            return Self::Ignore;
        }
        // When `finalize` is done, the host records that in an annotation with the finalizer's name. Its value is
        // the parent's UID, so that a copy of the parent, as from a backup, does not count as finalized.
        let is_finalized = parent.annotation(&finalizer).as_deref() == Some(&parent.uid);
        if has_finalizer && context.finalizes && !is_finalized {
            return Self::Finalize;
        }
        if context.family.removable().next().is_some() {
            Self::Dismantle
        } else {
            release_or_ignore
        }
    }
}

/// Whether the parent is deleted with the orphan policy. The garbage collector removes the `orphan` finalizer so
/// quickly that the host may miss it, so a child that has lost its ownerReference counts as evidence too. A
/// Namespace, CRD or PersistentVolume does not count, since it gets no ownerReference while it holds a retained
/// child.
fn is_orphaning(context: PlanContext<'_>) -> bool {
    let lost_its_owner = |child: &Object| {
        child.owner.is_none()
            && child.is_collected_with(&context.parent.key)
            && !is_container(&child.key.kind)
    };
    context.parent.orphaning || context.family.removable().any(lost_its_owner)
}

impl Plan {
    /// The plan for an answer from `finalize`.
    pub fn finalize(mut checked: Checked, context: PlanContext<'_>) -> Self {
        let done = checked.done;
        if done {
            checked.children.clear();
        }

        let mut plan = Self::for_named_children(checked, context, PlanMode::Finalize);
        let is_in_own_namespace =
            |key: &&ObjectKey| context.family.own_namespaces.contains(&key.namespace);
        plan.skippable_clean_up = plan
            .steps
            .iter()
            .map(|step| &step.key)
            .filter(is_in_own_namespace)
            .cloned()
            .collect();
        plan.leaving = Some(plan.deletes.iter().map(|child| child.key.clone()).collect());
        if done {
            plan.edit
                .record_done(&context.grant.controller, context.parent);
        }
        plan
    }

    /// The plan that takes `finalize` for done, though it is not.
    pub fn skip_finalize(context: PlanContext<'_>) -> Self {
        let mut plan = Self {
            leaving: Some(Vec::new()),
            ..Self::default()
        };
        plan.edit
            .record_done(&context.grant.controller, context.parent);
        plan
    }

    /// Whether all possible clean-up is done, given that the `impossible` children cannot be
    /// created. A child that is ordered after one of them is impossible too.
    pub fn is_done_without(&self, impossible: &[ObjectKey]) -> bool {
        let is_listed = |index: &usize| impossible.contains(&self.steps[*index].key);
        let skipped_steps =
            self.with_followers(&Vec::from_iter((0..self.steps.len()).filter(is_listed)));
        // A step that writes is not finished: the plugin is called again after each write, because
        // it may have more to do.
        let is_finished = |(index, step): (usize, &Step)| {
            skipped_steps.contains(&index) || (step.state == ChildState::Ready && !step.acts())
        };
        self.deletes.is_empty() && self.steps.iter().enumerate().all(is_finished)
    }

    /// The plan for a parent that is already gone, given as it was last seen. A deletion that began
    /// before the finalizer was stored does not wait for the host. This plan deletes the children
    /// that are left behind because they have no ownerReference.
    pub fn after_departure(context: PlanContext<'_>) -> Self {
        let parent = context.parent;
        let was_served = context.grant.decorates() || context.grant.selects(parent);
        let should_clean_up = was_served && !parent.paused && !is_orphaning(context);
        let left_behind = context
            .family
            .removable()
            .filter(|child| should_clean_up && !child.is_collected_with(&parent.key));
        Self::delete_last_first(left_behind.collect())
    }

    /// The plan for [`Stage::Dismantle`]. A decorated parent that has only left the selectors has not been
    /// deleted by anyone, so its children that hold data wait for a person.
    pub fn dismantle(context: PlanContext<'_>) -> Self {
        let is_held = |child: &&Object| !context.parent.deleting && context.holds_prune(child);
        let (held, due): (Vec<_>, Vec<_>) = context.family.removable().partition(is_held);
        Self {
            held: held.into_iter().cloned().collect(),
            ..Self::delete_last_first(due)
        }
    }

    fn delete_last_first(children: Vec<&Object>) -> Self {
        let wave = || order::first_to_go(children.iter().copied());
        Self {
            deletes: wave().filter(|child| !child.deleting).cloned().collect(),
            leaving: Some(wave().map(|child| child.key.clone()).collect()),
            ..Self::default()
        }
    }

    /// The plan for [`Stage::Release`].
    pub fn release(context: PlanContext<'_>) -> Self {
        Self {
            edit: ParentEdit::release(&context.grant.controller),
            ..Self::default()
        }
    }
}

impl ParentEdit {
    /// Removes the finalizer, and the record that `finalize` is done.
    pub fn release(controller: &str) -> Self {
        Self {
            annotations: [(marks::finalizer(controller), None)].into(),
            remove_finalizer: true,
            ..Self::default()
        }
    }

    /// Records on the parent that `finalize` is done. Otherwise it would be called again once its
    /// clean-up children were deleted, and would start over.
    pub fn record_done(&mut self, controller: &str, parent: &Object) {
        self.annotations
            .insert(marks::finalizer(controller), Some(parent.uid.to_string()));
    }

    /// Takes out of the edit both the removal of the finalizer and any change to the record that `finalize` is done.
    pub fn keep_finalizing(&mut self, controller: &str) {
        self.remove_finalizer = false;
        self.annotations.remove(&marks::finalizer(controller));
    }
}
