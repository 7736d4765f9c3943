//! Where a parent is in its life, and the plans that end it.

use super::{Checked, ParentEdit, Plan, PlanContext, State, Step, order};
use crate::model::{Object, ObjectKey, marks};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Not this controller's, or nothing can be done now.
    Ignore,
    /// Call `reconcile`.
    Serve,
    /// Call `finalize`.
    Finalize,
    /// Delete the remaining children, last first.
    Dismantle,
    /// Remove the finalizer, and leave every child.
    Release,
}

impl Stage {
    pub fn of(context: PlanContext<'_>) -> Self {
        let (parent, grant) = (context.parent, context.grant);
        let finalizer = marks::finalizer(&grant.controller);
        let (selected, held) = (grant.selects(parent), parent.has_finalizer(&finalizer));
        let release = if held { Self::Release } else { Self::Ignore };
        if !selected && !grant.decorates() {
            return release;
        }
        if parent.paused || (parent.deleting && !held) {
            return Self::Ignore;
        }
        if selected && !parent.deleting {
            return Self::Serve;
        }
        if parent.deleting && is_orphaning(context) {
            return release;
        }
        // Until this goes, the garbage collector would also delete any clean-up child.
        if parent.deleting && parent.has_finalizer("foregroundDeletion") {
            return Self::Ignore;
        }
        if held
            && context.finalizes
            && parent.annotation(&finalizer).as_deref() != Some(&parent.uid)
        {
            return Self::Finalize;
        }
        if context.family.removable().next().is_some() {
            Self::Dismantle
        } else {
            release
        }
    }
}

fn is_orphaning(context: PlanContext<'_>) -> bool {
    let stripped = |child: &Object| child.owner.is_none() && context.parent.key.can_own(&child.key);
    context.parent.orphaning || context.family.removable().any(stripped)
}

impl Plan {
    /// The plan for an answer from `finalize`.
    pub fn finalize(mut checked: Checked, context: PlanContext<'_>) -> Self {
        let done = checked.done;
        if done {
            checked.children.clear();
        }
        let mut plan = Self::write(checked, context, false, true);
        let is_at_home = |key: &&ObjectKey| context.family.own_namespaces.contains(&key.namespace);
        plan.dispensable = plan
            .steps
            .iter()
            .map(|step| &step.key)
            .filter(is_at_home)
            .cloned()
            .collect();
        plan.leaving = Some(plan.deletes.iter().map(|child| child.key.clone()).collect());
        if done {
            plan.edit
                .record_done(&context.grant.controller, context.parent);
        }
        plan
    }

    /// Whether all the clean-up that is possible has been done, when these children cannot be created. What
    /// is ordered after one of them is not possible either.
    pub fn is_done_without(&self, impossible: &[ObjectKey]) -> bool {
        let mut impossible = impossible.to_vec();
        let follows = |step: &Step, earlier: &[ObjectKey]| {
            matches!(&step.state, State::Waiting(key) if earlier.contains(key))
                || step
                    .needs
                    .iter()
                    .any(|need| earlier.contains(&self.steps[*need].key))
        };
        while let Some(step) = self
            .steps
            .iter()
            .find(|step| !impossible.contains(&step.key) && follows(step, &impossible))
        {
            impossible.push(step.key.clone());
        }
        // The plugin is asked once more after each write, since it may have a next move.
        let is_over = |step: &Step| {
            impossible.contains(&step.key) || (step.state == State::Ready && !step.acts())
        };
        self.deletes.is_empty() && self.steps.iter().all(is_over)
    }

    /// The plan for a parent that is gone, given as it was last seen. A deletion that began before the
    /// finalizer was stored does not wait for it, and leaves what the garbage collector cannot reach.
    pub fn after_departure(context: PlanContext<'_>) -> Self {
        let parent = context.parent;
        let was_served = context.grant.decorates() || context.grant.selects(parent);
        let is_left = was_served && !parent.paused && !is_orphaning(context);
        Self::delete_last_first(
            context
                .family
                .removable()
                .filter(|child| is_left && !parent.key.can_own(&child.key))
                .collect(),
        )
    }

    pub fn dismantle(context: PlanContext<'_>) -> Self {
        Self::delete_last_first(context.family.removable().collect())
    }

    fn delete_last_first(children: Vec<&Object>) -> Self {
        let wave = || order::first_to_go(children.iter().copied());
        Self {
            deletes: wave().filter(|child| !child.deleting).cloned().collect(),
            leaving: Some(wave().map(|child| child.key.clone()).collect()),
            ..Self::default()
        }
    }

    pub fn release(context: PlanContext<'_>) -> Self {
        Self {
            edit: ParentEdit::release(&context.grant.controller),
            ..Self::default()
        }
    }
}

impl ParentEdit {
    pub fn release(controller: &str) -> Self {
        Self {
            annotations: [(marks::finalizer(controller), None)].into(),
            remove_finalizer: true,
            ..Self::default()
        }
    }

    /// Without this record, `finalize` would be asked again once its clean-up children were
    /// deleted, and would start over.
    pub fn record_done(&mut self, controller: &str, parent: &Object) {
        self.annotations
            .insert(marks::finalizer(controller), Some(parent.uid.to_string()));
    }
}
