//! Compares a checked answer with what is observed, and says which writes close the gap.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::{Checked, Scene, check::Wanted, manifest, ownership::Standing, status::Said};
use crate::model::{
    Health, Object, ObjectKey,
    marks::{self, ContentDigest, Marks},
};

/// Executed in the order of its fields.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub add_finalizer: bool,
    /// Deleted whatever else happens.
    pub deletes: Vec<Object>,
    pub steps: Vec<Step>,
    /// Deleted if every step succeeds and [`Plan::may_prune`].
    pub prunes: Vec<Object>,
    pub edit: ParentEdit,
    pub delete_parent: bool,
    pub said: Said,
    /// Set during teardown: the children that the parent is waiting to see gone.
    pub leaving: Option<Vec<ObjectKey>>,
}

/// Changes to the parent's metadata. An annotation without a value is removed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ParentEdit {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, Option<String>>,
    pub remove_finalizer: bool,
}

/// What to do about one child of the answer.
#[derive(Clone, Debug)]
pub struct Step {
    pub key: ObjectKey,
    pub existing: Option<Object>,
    /// As it is sent. `None` for a kept child.
    pub manifest: Option<Value>,
    pub marks: Marks,
    /// It should have an ownerReference to the parent.
    pub owned: bool,
    pub create_only: bool,
    /// Done before the write, and even while the write waits its turn.
    pub claim: Option<Claim>,
    pub write: Option<Write>,
    /// Where the child stands once this pass has succeeded.
    pub state: State,
    /// Steps that must succeed in this pass before the write.
    pub needs: Vec<usize>,
}

/// A change to an existing object's marks, ownerReferences or field managers, which an apply
/// cannot make where others share those fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claim {
    /// It is the parent's already.
    Mark,
    /// It was an earlier parent's or another controller's.
    Reclaim,
    Adopt,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Create,
    Update,
    /// The content is the same: someone changed it, or its marks are out of date.
    Repair,
    Resync,
    /// Deletes it. A later pass creates it.
    Recreate,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Ready,
    /// Up to date, and not ready yet.
    Progressing,
    Failed(Box<str>),
    /// Its write waits for this other child.
    Waiting(ObjectKey),
    /// The object of its name has to go before it can be created.
    Leaving,
    /// Another object has its name.
    Taken,
}

impl Step {
    /// The write, if this pass makes it.
    pub fn due(&self) -> Option<Write> {
        self.write.filter(|_| !matches!(self.state, State::Waiting(_)))
    }

    pub fn acts(&self) -> bool {
        self.claim.is_some() || self.due().is_some()
    }
}

impl Plan {
    /// The plan for an answer from `reconcile`. With `resync`, unchanged children are applied too.
    pub fn serve(checked: Checked, scene: Scene<'_>, resync: bool) -> Self {
        let finalizer = marks::finalizer(&scene.grant.controller);
        let has_finalizer = scene.parent.has_finalizer(&finalizer);
        if checked.delete_parent {
            let add_finalizer = scene.finalizes && !has_finalizer;
            return Self { add_finalizer, delete_parent: true, said: checked.said, ..Self::default() };
        }
        let mut plan = Self::write(checked, scene, resync);
        let named =
            plan.steps.iter().map(|step| &step.key).chain(plan.deletes.iter().map(|child| &child.key));
        let named: HashSet<_> = named.collect();
        let left_out =
            scene.family.removable().filter(|child| !child.deleting && !named.contains(&child.key));
        plan.prunes = left_out.cloned().collect();

        let wanted = plan.steps.iter().filter(|step| !step.marks.retain).map(|step| &step.key);
        let mut to_remove = wanted.chain(scene.family.removable().map(|child| &child.key));
        let needs_finalizer = scene.finalizes || to_remove.any(|key| !scene.parent.key.can_own(key));
        plan.add_finalizer = needs_finalizer && !has_finalizer;
        plan.edit.remove_finalizer = has_finalizer && !needs_finalizer;
        // A decorated parent can come back in the middle of its teardown.
        if has_finalizer && scene.parent.annotation(&finalizer).is_some() {
            plan.edit.annotations.insert(finalizer, None);
        }
        plan
    }

    /// The part of a plan that leaves alone the children that the answer does not name.
    pub(super) fn write(checked: Checked, scene: Scene<'_>, resync: bool) -> Self {
        let mut children = checked.children;
        let mut steps: Vec<_> = children.iter_mut().map(|wanted| step(wanted, scene, resync)).collect();
        let mut in_order: Vec<_> = (0..steps.len()).collect();
        in_order.sort_by_key(|index| children[*index].order);
        for index in in_order {
            take_turn(&mut steps, index, &children[index]);
        }

        let parent = scene.parent;
        let labels = checked.labels.into_iter().filter(|(key, value)| parent.label(key) != Some(value));
        let annotations = checked.annotations.into_iter();
        let annotations = annotations.filter(|(key, value)| parent.annotation(key).as_ref() != Some(value));
        let edit = ParentEdit {
            labels: labels.collect(),
            annotations: annotations.map(|(key, value)| (key, Some(value))).collect(),
            remove_finalizer: false,
        };
        let deletes = checked.deletes.into_iter().filter(|child| !child.deleting).collect();
        Self { steps, deletes, edit, said: checked.said, ..Self::default() }
    }

    pub fn writes(&self) -> bool {
        let edits_parent = self.add_finalizer || self.delete_parent || self.edit != ParentEdit::default();
        edits_parent
            || !self.deletes.is_empty()
            || !self.prunes.is_empty()
            || self.steps.iter().any(Step::acts)
    }

    pub fn may_prune(&self) -> bool {
        self.steps
            .iter()
            .all(|step| matches!(step.state, State::Ready | State::Progressing | State::Failed(_)))
    }
}

/// The step for a child, as if it had no other to wait for.
fn step(wanted: &mut Wanted, scene: Scene<'_>, resync: bool) -> Step {
    let (key, options) = (&wanted.key, &wanted.options);
    let member = scene.family.get(key);
    let existing = member.map(|(object, _)| object.clone()).or_else(|| scene.view.occupant(key));
    let mut manifest = wanted.manifest.take();
    let old = existing.as_ref().and_then(|object| object.marks.as_ref());
    let marks = Marks {
        parent: scene.parent.key.clone(),
        parent_uid: scene.parent.uid.clone(),
        digest: manifest.as_ref().map(ContentDigest::of),
        // A kept child is left as it is, which includes being retained and its place in the order.
        order: old.filter(|_| manifest.is_none() && wanted.order == 0).map_or(wanted.order, |old| old.order),
        retain: options.retain || (manifest.is_none() && old.is_some_and(|old| old.retain)),
        budget: wanted.budget,
    };
    let owned = !marks.retain && scene.parent.key.can_own(key);
    if let Some(manifest) = &mut manifest {
        manifest::mark(manifest, key, &scene.grant.controller, &marks, owned.then_some(scene.parent));
    }
    let (key, state) = (key.clone(), State::Progressing);
    let mut step = Step {
        key,
        existing,
        manifest,
        marks,
        owned,
        create_only: options.create_only,
        claim: None,
        write: None,
        state,
        needs: vec![],
    };

    match &step.existing {
        None => step.write = Some(Write::Create),
        Some(object) if member.is_none() && !is_adoptable(object, scene) => step.state = State::Taken,
        Some(object) if object.deleting => step.state = State::Leaving,
        Some(object) => {
            let claim = claim(&step, object, member.map(|(_, standing)| standing), scene);
            let write = write(&step, object, wanted, claim, resync);
            // Marks that an apply does not bring along have to be patched.
            let remark = write.is_none() && !has_marks(object, &step.marks);
            // A kept child of a retired kind may not be written at all.
            let writable = step.manifest.is_some() || scene.grant.may_write(&step.key, &scene.family.home);
            step.claim = claim.or(remark.then_some(Claim::Mark)).filter(|_| writable);
            step.write = write;
        }
    }
    if step.state == State::Progressing {
        step.state = state_after(&step, options.ready);
    }
    step
}

fn is_adoptable(object: &Object, scene: Scene<'_>) -> bool {
    let is_free = object.owner.is_none() && object.marks.is_none();
    is_free
        && scene.grant.may_adopt(&object.key, &scene.family.home)
        && manifest::forbidden_kind(&object.value(), &object.key.kind).is_none()
}

fn has_marks(object: &Object, wanted: &Marks) -> bool {
    object.marks.as_ref().is_some_and(|marks| Marks { digest: wanted.digest, ..marks.clone() } == *wanted)
}

fn claim(step: &Step, object: &Object, standing: Option<Standing>, scene: Scene<'_>) -> Option<Claim> {
    let Some(standing) = standing else { return Some(Claim::Adopt) };
    let controller = object.label(marks::CONTROLLER);
    if standing == Standing::Earlier || controller.is_some_and(|name| name != scene.grant.controller) {
        return Some(Claim::Reclaim);
    }
    let loses_budget =
        step.marks.budget.is_none() && object.marks.as_ref().is_some_and(|old| old.budget.is_some());
    let loses_mark = loses_budget || (object.order() > 0 && step.marks.order == 0);
    let changes_hands = object.owner.is_some() != step.owned || object.is_retained() != step.marks.retain;
    (controller.is_none() || changes_hands || loses_mark).then_some(Claim::Mark)
}

fn write(step: &Step, object: &Object, wanted: &Wanted, claim: Option<Claim>, resync: bool) -> Option<Write> {
    let manifest = step.manifest.as_ref().filter(|_| !wanted.options.create_only)?;
    let old = object.marks.as_ref().and_then(|marks| marks.digest);
    if old != step.marks.digest {
        let new_body = old.zip(step.marks.digest).is_some_and(|(old, new)| old.body != new.body);
        return Some(if wanted.options.recreate && new_body { Write::Recreate } else { Write::Update });
    }
    if claim.is_some() || !has_marks(object, &step.marks) || object.has_drifted(manifest) {
        return Some(Write::Repair);
    }
    resync.then_some(Write::Resync)
}

fn state_after(step: &Step, ready: Option<bool>) -> State {
    let when = |ready| if ready { State::Ready } else { State::Progressing };
    match (step.write, &step.existing) {
        (Some(Write::Recreate), _) => State::Leaving,
        (None | Some(Write::Resync), Some(object)) => match (ready, &object.health) {
            (Some(ready), _) => when(ready),
            (None, Health::Failed(cause)) => State::Failed(cause.clone()),
            (None, health) => when(*health == Health::Ready),
        },
        _ => when(Health::is_immediate(&step.key.kind) && ready.unwrap_or(true)),
    }
}

/// Holds back creation and new content until the children before this one are ready.
fn take_turn(steps: &mut [Step], index: usize, wanted: &Wanted) {
    let options = &wanted.options;
    let adopts = steps[index].claim == Some(Claim::Adopt);
    let before = match steps[index].write {
        Some(Write::Create) => options.after.clone(),
        Some(Write::Update | Write::Recreate) => [&options.after[..], &options.update_after].concat(),
        None if adopts => options.after.clone(),
        _ => return,
    };
    match before.iter().find(|earlier| steps[**earlier].state != State::Ready) {
        Some(earlier) => {
            steps[index].state = State::Waiting(steps[*earlier].key.clone());
            steps[index].claim.take_if(|_| adopts);
        }
        None => steps[index].needs = before.into_iter().filter(|earlier| steps[*earlier].acts()).collect(),
    }
}
