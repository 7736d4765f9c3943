//! What to do about one child of an answer.

use serde_json::Value;

use super::{
    PlanContext,
    check::Wanted,
    content::{self, Change, Content},
    manifest,
    once::{self, Successes},
    ownership::Membership,
};
use crate::model::{
    GroupKind, Health, Object, ObjectKey, Query,
    marks::{self, Marks},
};

#[derive(Clone, Debug)]
pub struct Step {
    pub key: ObjectKey,
    pub existing: Option<Object>,
    /// With its marks. `None` for a kept child. What is sent is [`Step::payload`].
    pub manifest: Option<Value>,
    /// `None` for a kept child.
    pub content: Option<Content>,
    pub marks: Marks,
    /// It should have an ownerReference to the parent.
    pub owned: bool,
    pub create_only: bool,
    pub once: bool,
    /// For a `once` child that has succeeded: its entry in the parent's record.
    pub success: Option<String>,
    /// A `once` Job gets its time to live only when its end has been recorded, or it could finish and be
    /// collected while no host is looking.
    pub withholds_ttl: bool,
    /// For a claim that is not bound: the StorageClass that was looked up, and whether that binds a claim
    /// only once a Pod uses it.
    pub storage_class: Option<(Query, bool)>,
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
    /// The content is the same, and applying it leaves the child as ready as it is.
    Resync,
    /// Deletes it. A later pass creates it.
    Recreate,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Ready,
    /// Up to date, and not ready yet.
    Progressing,
    /// See [`Health::Suspended`].
    Suspended,
    Failed(Box<str>),
    /// Its write waits for this other child.
    Waiting(ObjectKey),
    /// The object of its name has to go before it can be created.
    Leaving,
    /// Another object has its name.
    Taken,
}

/// What all the steps of one plan have in common, besides the [`PlanContext`].
pub(super) struct StepInputs {
    pub resync: bool,
    pub mutation_failed: bool,
    pub successes: Successes,
}

impl Step {
    /// The write, if this pass makes it.
    pub fn due(&self) -> Option<Write> {
        self.write
            .filter(|_| !matches!(self.state, State::Waiting(_)))
    }

    pub fn acts(&self) -> bool {
        self.claim.is_some() || self.due().is_some()
    }

    /// Whether the next object of this name will be a new one.
    pub fn creates(&self) -> bool {
        matches!(self.write, Some(Write::Create | Write::Recreate)) || self.state == State::Leaving
    }

    pub fn awaits_consumer(&self) -> bool {
        self.state == State::Progressing && matches!(self.storage_class, Some((_, true)))
    }

    /// Whether the children that are ordered after it may be written.
    pub fn lets_others_follow(&self) -> bool {
        self.state == State::Ready || self.awaits_consumer()
    }

    /// The step for a child, as if it had no other to wait for.
    pub(super) fn new(wanted: &mut Wanted, context: PlanContext<'_>, inputs: &StepInputs) -> Self {
        let mut step = Self::describe(wanted, context, inputs);
        let membership = context
            .family
            .get(&step.key)
            .map(|(_, membership)| membership);
        if wanted.options.once {
            step.note_success(
                wanted.options.ready,
                membership.is_some(),
                context,
                &inputs.successes,
            );
        }
        match step.existing.clone() {
            Some(object) if membership.is_none() && !is_adoptable(&object, context) => {
                step.state = State::Taken
            }
            Some(object) if !object.deleting => {
                step.update(&object, wanted, membership, context, inputs.resync)
            }
            _ if step.success.is_some() => step.state = State::Ready,
            Some(_) => step.state = State::Leaving,
            None => step.write = Some(Write::Create),
        }
        if step.state == State::Progressing {
            step.state = step.state_after(wanted.options.ready);
            step.storage_class = step
                .look_up_storage_class(context)
                .filter(|_| wanted.options.ready.is_none());
        }
        step
    }

    /// The step with its manifest and marks, and nothing to do yet.
    fn describe(wanted: &mut Wanted, context: PlanContext<'_>, inputs: &StepInputs) -> Self {
        let mut manifest = wanted.manifest.take();
        let key = &wanted.key;
        let member = context.family.get(key).map(|(object, _)| object);
        let existing = member.cloned().or_else(|| context.view.occupant(key));
        let old = existing.as_ref().and_then(|object| object.marks.as_ref());
        // One that is being deleted will be made anew, with all that the policies now add.
        let lasting = old.filter(|_| existing.as_ref().is_some_and(|object| !object.deleting));
        let content = manifest.as_ref().map(|manifest| {
            Content::compare(
                wanted,
                manifest,
                lasting,
                context.memory,
                inputs.mutation_failed,
            )
        });
        let kept = old.filter(|_| manifest.is_none());
        let marks = Marks {
            parent: context.parent.key.clone(),
            parent_uid: context.parent.uid.clone(),
            digest: content.map(|content| content.digest_mark),
            source: content.and_then(|content| content.source_mark),
            // A kept child is left as it is, which includes being retained and its place in the order.
            order: kept
                .filter(|_| wanted.order == 0)
                .map_or(wanted.order, |old| old.order),
            retain: wanted.options.retain || kept.is_some_and(|old| old.retain),
            budget: wanted.budget,
        };
        let owned = !marks.retain && context.parent.key.can_own(key);
        if let Some(manifest) = &mut manifest {
            if let Some(live) = existing
                .as_ref()
                .filter(|_| content.is_some_and(|it| it.mutation_waits))
            {
                let own = wanted.unmutated.take().unwrap_or_else(|| manifest.clone());
                content::hold_back_mutation(manifest, &own, live);
            }
            manifest::mark(
                manifest,
                key,
                &context.grant.controller,
                &marks,
                owned.then_some(context.parent),
            );
        }
        Self {
            key: key.clone(),
            existing,
            manifest,
            content,
            marks,
            owned,
            create_only: wanted.options.create_only,
            once: wanted.options.once,
            success: None,
            withholds_ttl: false,
            storage_class: None,
            claim: None,
            write: None,
            state: State::Progressing,
            needs: Vec::new(),
        }
    }

    /// For a `once` child. `ready` is the plugin's own judgement, if it gave one.
    fn note_success(
        &mut self,
        ready: Option<bool>,
        is_member: bool,
        context: PlanContext<'_>,
        recorded: &Successes,
    ) {
        let source = self
            .content
            .map(|content| content.source)
            .or_else(|| self.existing.as_ref()?.marks.as_ref()?.source);
        let Some(source) = source else { return };
        // A create-only child has no new content, however its manifest differs from call to call.
        let entry = once::entry(
            &context.parent.key,
            &self.key,
            if self.create_only { 0 } else { source },
        );
        let is_up_to_date =
            self.create_only || self.content.is_none_or(|content| content.keeps_body());
        let current = self
            .existing
            .as_ref()
            .filter(|_| is_member && is_up_to_date);
        let succeeds = current.is_some_and(|object| ready.unwrap_or(object.has_succeeded));
        let seen = context
            .memory
            .succeeded
            .get(&self.key)
            .filter(|_| ready != Some(false));
        let was_seen = seen.is_some_and(|seen| self.create_only || *seen == source);
        let is_recorded = recorded.0.contains(&entry);
        let has_failed = current.is_some_and(|object| matches!(object.health, Health::Failed(_)));
        let has_ttl = self
            .manifest
            .as_ref()
            .is_some_and(|manifest| once::has_ttl(&self.key, manifest));
        self.withholds_ttl = has_ttl && !is_recorded && !has_failed && !self.create_only;
        self.success = (is_recorded || succeeds || was_seen).then_some(entry);
    }

    /// For a child that exists, and is the parent's or can become so.
    fn update(
        &mut self,
        object: &Object,
        wanted: &Wanted,
        membership: Option<Membership>,
        context: PlanContext<'_>,
        resync: bool,
    ) {
        let claim = self.claim_for(object, membership, context);
        self.write = self.write_for(object, wanted, claim, resync);
        // Marks that an apply does not bring along have to be patched.
        let remark = self.write.is_none() && !self.has_marks(object);
        // A kept child of a retired kind may not be written at all.
        if self.manifest.is_some()
            || context
                .grant
                .may_write(&self.key, &context.family.own_namespaces)
        {
            self.claim = claim.or(remark.then_some(Claim::Mark));
        }
    }

    /// Whether the object has this step's marks, apart from those that stand for its content.
    fn has_marks(&self, object: &Object) -> bool {
        let Marks { digest, source, .. } = self.marks;
        object.marks.as_ref().is_some_and(|marks| {
            Marks {
                digest,
                source,
                ..marks.clone()
            } == self.marks
        })
    }

    fn claim_for(
        &self,
        object: &Object,
        membership: Option<Membership>,
        context: PlanContext<'_>,
    ) -> Option<Claim> {
        let Some(membership) = membership else {
            return Some(Claim::Adopt);
        };
        let controller = object.label(marks::CONTROLLER);
        if membership == Membership::Earlier
            || controller.is_some_and(|name| name != context.grant.controller)
        {
            return Some(Claim::Reclaim);
        }
        let loses_budget = self.marks.budget.is_none()
            && object
                .marks
                .as_ref()
                .is_some_and(|old| old.budget.is_some());
        let loses_mark = loses_budget || (object.order() > 0 && self.marks.order == 0);
        let changes_hands =
            object.owner.is_some() != self.owned || object.is_retained() != self.marks.retain;
        (controller.is_none() || changes_hands || loses_mark).then_some(Claim::Mark)
    }

    fn write_for(
        &self,
        object: &Object,
        wanted: &Wanted,
        claim: Option<Claim>,
        resync: bool,
    ) -> Option<Write> {
        let options = &wanted.options;
        let content = self.content.filter(|_| !options.create_only)?;
        let lacks_ttl = options.once
            && !self.withholds_ttl
            && self
                .manifest
                .as_ref()
                .is_some_and(|manifest| once::has_ttl(&self.key, manifest))
            && !once::has_ttl(&self.key, &object.value());

        // A Job or a Pod cannot run again in place.
        let recreates = options.recreate
            || (options.once && (self.key.kind.is_job() || self.key.kind.is_pod()));
        let lacks_source = object
            .marks
            .as_ref()
            .is_some_and(|old| old.source != self.marks.source);
        match content.change {
            Change::Body if recreates => Some(Write::Recreate),
            Change::Body | Change::InPlace | Change::Metadata => Some(Write::Update),
            Change::None if claim.is_some() || !self.has_marks(object) => Some(Write::Repair),
            Change::None if lacks_ttl || lacks_source => Some(Write::Resync),
            Change::None if self.has_drifted(object) => Some(Write::Repair),
            Change::None => (resync && !self.was_trimmed(object)).then_some(Write::Resync),
        }
    }

    fn state_after(&self, ready: Option<bool>) -> State {
        let when = |ready| {
            if ready {
                State::Ready
            } else {
                State::Progressing
            }
        };
        match (self.write, &self.existing) {
            (Some(Write::Recreate), _) => State::Leaving,
            (None | Some(Write::Resync), Some(object)) => match (ready, &object.health) {
                (Some(ready), _) => when(ready),
                (None, Health::Failed(cause)) => State::Failed(cause.clone()),
                (None, Health::Suspended) => State::Suspended,
                (None, health) => when(*health == Health::Ready),
            },
            _ => when(Health::is_immediate(&self.key.kind) && ready.unwrap_or(true)),
        }
    }

    fn look_up_storage_class(&self, context: PlanContext<'_>) -> Option<(Query, bool)> {
        let is_settled = matches!(self.write, None | Some(Write::Resync));
        let is_pending = self.key.kind.is_claim() && is_settled && self.state == State::Progressing;
        let claim = self.existing.as_ref().filter(|_| is_pending)?.value();
        let kind = GroupKind::new("storage.k8s.io/v1", "StorageClass");
        let query = Query::Get(ObjectKey::new(
            kind,
            "",
            claim["spec"]["storageClassName"].as_str()?,
        ));
        let waits = context
            .view
            .read(&query)
            .iter()
            .any(|class| class.value()["volumeBindingMode"] == "WaitForFirstConsumer");
        Some((query, waits))
    }
}

fn is_adoptable(object: &Object, context: PlanContext<'_>) -> bool {
    let is_free = object.owner.is_none() && object.marks.is_none();
    is_free
        && context
            .grant
            .may_adopt(&object.key, &context.family.own_namespaces)
        && manifest::forbidden_kind(&object.value(), &object.key.kind).is_none()
}
