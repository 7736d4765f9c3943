//! Where a parent is in its life, and the plans that end it.

use super::{Checked, ParentEdit, Plan, Scene};
use crate::model::{Object, marks};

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
    pub fn of(scene: Scene<'_>) -> Self {
        let (parent, grant) = (scene.parent, scene.grant);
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
        if parent.deleting && is_orphaning(scene) {
            return release;
        }
        // Until this goes, the garbage collector would also delete any clean-up child.
        if parent.deleting && parent.has_finalizer("foregroundDeletion") {
            return Self::Ignore;
        }
        if held && scene.finalizes && parent.annotation(&finalizer).as_deref() != Some(&parent.uid) {
            return Self::Finalize;
        }
        if scene.family.removable().next().is_some() { Self::Dismantle } else { release }
    }
}

fn is_orphaning(scene: Scene<'_>) -> bool {
    let stripped = |child: &Object| child.owner.is_none() && scene.parent.key.can_own(&child.key);
    scene.parent.orphaning || scene.family.removable().any(stripped)
}

impl Plan {
    /// The plan for an answer from `finalize`.
    pub fn finalize(mut checked: Checked, scene: Scene<'_>) -> Self {
        let done = checked.done;
        if done {
            checked.children.clear();
        }
        let mut plan = Self::write(checked, scene, false);
        plan.leaving = Some(plan.deletes.iter().map(|child| child.key.clone()).collect());
        if done {
            plan.edit.record_done(&scene.grant.controller, scene.parent);
        }
        plan
    }

    pub fn dismantle(scene: Scene<'_>) -> Self {
        let last = scene.family.removable().map(|child| child.order()).max();
        let wave = || scene.family.removable().filter(|child| Some(child.order()) == last);
        Self {
            deletes: wave().filter(|child| !child.deleting).cloned().collect(),
            leaving: Some(wave().map(|child| child.key.clone()).collect()),
            ..Self::default()
        }
    }

    pub fn release(scene: Scene<'_>) -> Self {
        Self { edit: ParentEdit::release(&scene.grant.controller), ..Self::default() }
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
        self.annotations.insert(marks::finalizer(controller), Some(parent.uid.to_string()));
    }
}
