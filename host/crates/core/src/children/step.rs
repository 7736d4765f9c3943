//! Decides what to do about one child of an answer: whether to patch its ownership, whether to write it, and
//! which state it is in afterwards.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use super::{
    PlanContext,
    check::Wanted,
    content,
    content::{Content, ContentChange},
    manifest, once,
    once::Successes,
    ownership::Membership,
    records::RecordStep,
};
use crate::model::{
    ChildOptions, GroupKind, Health, Object, ObjectKey, Query, marks, marks::Marks,
};

/// The plan for one child that the answer names.
#[derive(Clone, Debug)]
pub struct Step {
    pub key: ObjectKey,
    /// The observed object that has this key, which need not be the parent's.
    pub existing: Option<Object>,
    /// The manifest with the host's marks added, or `None` for a kept child. [`Step::payload`]
    /// derives the request body from it.
    pub manifest: Option<Value>,
    /// How the manifest differs from the existing object, or `None` for a kept child.
    pub content: Option<Content>,
    /// Set for an external or a patch. The step is then about its record, and has no manifest.
    pub record: Option<Box<RecordStep>>,
    /// The marks that the child should have.
    pub marks: Marks,
    /// Whether the child should have an ownerReference to the parent.
    pub owned: bool,
    /// What the plugin has asked for this child.
    pub options: ChildOptions,
    /// Whether the child was written for another epoch than the one that the plugin now gives to `renew-on`. A child
    /// that has no epoch yet is not renewed, since that would replace a password that is in use. It is only marked.
    pub renews: bool,
    /// For a `once` child that has succeeded: its entry in the parent's record.
    pub success: Option<String>,
    /// Whether to leave `ttlSecondsAfterFinished` out of the payload. A `once` Job gets that field
    /// only after its success is recorded. Otherwise it could be deleted after it has failed, or
    /// before a host has seen it succeed, and would then run again.
    pub withholds_ttl: bool,
    /// The JSON Pointers of the fields that are left to others once the child exists.
    pub ignored: Vec<String>,
    /// For an unbound PersistentVolumeClaim: the query for its StorageClass, and whether that class
    /// binds a volume only once a Pod uses it.
    pub storage_class: Option<(Query, bool)>,
    /// This patch is made before the write, and even while the write waits for other children. Only
    /// an adoption waits too.
    pub ownership_patch: Option<OwnershipPatch>,
    pub write: Option<Write>,
    /// The child's state once this reconcile has succeeded.
    pub state: ChildState,
    /// The indexes of the steps that must succeed in this reconcile before this one's write.
    pub needs: Vec<usize>,
}

/// A change to an existing object's marks, ownerReferences or field managers, which an apply
/// cannot make where others share those fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnershipPatch {
    /// The object is already the parent's, but its marks or ownerReference are out of date.
    Mark,
    /// The object belonged to an earlier parent of the same name, or to another controller.
    Transfer,
    /// The object belongs to nobody, and the grant allows the parent to take it.
    Adopt,
    /// The object has the owner, the fields or a finalizer of the controller in `spec.takeOver`.
    TakeOver,
}

/// The kind of write that a child needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Create,
    Update,
    /// The wanted content is unchanged, but someone edited the child or its marks are out of date.
    Repair,
    /// The wanted content is unchanged, and applying it does not affect the child's readiness.
    Resync,
    /// Deletes the child. A later reconcile creates it again.
    Recreate,
}

/// Where one child of an answer stands in a plan. The parent's conditions follow from these states.
#[derive(Clone, Debug, PartialEq)]
pub enum ChildState {
    Ready,
    /// The child is up to date but not ready yet.
    Progressing,
    /// See [`Health::Suspended`].
    Suspended,
    Failed(Box<str>),
    /// Its write waits for this other child.
    Waiting(ObjectKey),
    /// The object that has this name must be gone before the child can be created.
    Leaving,
    /// It is to be recreated, and that waits for a person, since it may hold data.
    Held,
    /// An object that is not the parent's, and cannot be adopted, has this name.
    Taken,
}

/// What all the steps of one plan have in common, besides the [`PlanContext`].
pub(super) struct StepInputs {
    pub resync: bool,
    pub mutation_failed: bool,
    pub successes: Successes,
    /// The workloads that an autoscaler of the answer scales, by namespace, kind and name, and whether it
    /// scales them up from 0.
    pub autoscaled: HashMap<(Arc<str>, String, String), bool>,
}

impl StepInputs {
    /// Whether the host leaves this workload's `spec.replicas` to an autoscaler. It does not if the manifest's count
    /// is 0, since the plugin is then stopping the workload. Nor does it if the live count is 0 and the autoscaler
    /// cannot scale up from 0, since only the plugin's count can then start the workload again.
    fn leaves_replicas(&self, key: &ObjectKey, manifest: &Value, live: Option<&Object>) -> bool {
        if self.autoscaled.is_empty()
            || manifest["spec"]["replicas"]
                .as_i64()
                .is_none_or(|count| count == 0)
        {
            return false;
        }

        let target = (
            key.namespace.clone(),
            key.kind.kind.to_string(),
            key.name.to_string(),
        );
        self.autoscaled.get(&target).is_some_and(|from_zero| {
            *from_zero || live.is_none_or(|it| it.field("/spec/replicas") != 0)
        })
    }
}

impl Step {
    /// The write that this reconcile makes. It is `None` while the write waits for another child.
    pub fn due(&self) -> Option<Write> {
        self.write
            .filter(|_| !matches!(self.state, ChildState::Waiting(_)))
    }

    /// Whether this reconcile patches or writes the child.
    pub fn acts(&self) -> bool {
        self.ownership_patch.is_some() || self.due().is_some()
    }

    /// Whether an existing child keeps its content, whatever the manifest says.
    pub fn ignores_manifest(&self) -> bool {
        self.options.may_be_random() && !self.renews
    }

    /// The epoch that the child's marks should have until its content has been written.
    pub fn epoch_before_write(&self) -> Option<Box<str>> {
        match self.renews {
            true => self.existing.as_ref()?.marks.as_ref()?.epoch.clone(),
            false => self.marks.epoch.clone(),
        }
    }

    /// Whether the child is to be created or changed, and not merely repaired.
    pub fn has_new_content(&self) -> bool {
        matches!(
            self.write,
            Some(Write::Create | Write::Update | Write::Recreate)
        )
    }

    /// Whether the next object of this name will be a new one.
    pub fn creates(&self) -> bool {
        matches!(self.write, Some(Write::Create | Write::Recreate))
            || self.state == ChildState::Leaving
    }

    /// Whether the step replaces a `once` Job or Pod that has succeeded. That loses nothing, so it counts
    /// as the create that it would be if Kubernetes had collected the old one.
    pub fn replaces_finished_run(&self) -> bool {
        self.write == Some(Write::Recreate)
            && self.options.once
            && (self.key.kind.is_job() || self.key.kind.is_pod())
            && self.existing.as_ref().is_some_and(|old| old.has_succeeded)
    }

    /// The step as it will be once the children that it waits for are ready.
    pub fn made_due(self) -> Self {
        // An adoption that waits has lost its patch; see `plan::wait_for_predecessors`.
        let is_free = match &self.existing {
            Some(object) => object.marks.is_none() && object.owner.is_none(),
            None => self.external().is_some() && self.write.is_none(),
        };
        let adopts = matches!(self.state, ChildState::Waiting(_)) && is_free;
        Self {
            ownership_patch: self
                .ownership_patch
                .or(adopts.then_some(OwnershipPatch::Adopt)),
            state: ChildState::Progressing,
            needs: Vec::new(),
            ..self
        }
    }

    /// Whether the child is a PersistentVolumeClaim that stays unbound until a Pod uses it.
    pub fn awaits_consumer(&self) -> bool {
        self.state == ChildState::Progressing && matches!(self.storage_class, Some((_, true)))
    }

    /// Whether the children that are ordered after it may be written.
    pub fn lets_others_follow(&self) -> bool {
        self.state == ChildState::Ready || self.awaits_consumer()
    }

    /// Plans one child without regard to order. `plan::wait_for_predecessors` applies the order
    /// afterwards.
    pub(super) fn new(wanted: &mut Wanted, context: PlanContext<'_>, inputs: &StepInputs) -> Self {
        let mut step = Self::from_wanted(wanted, context, inputs);
        if let Some(record) = wanted.record.take() {
            step.plan_record(record, context);
            return step;
        }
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
            Some(object)
                if membership.is_none() && patch_for_foreign(&object, context).is_none() =>
            {
                step.state = ChildState::Taken
            }
            Some(object) if !object.deleting => {
                step.choose_patch_and_write(&object, wanted, membership, context, inputs.resync)
            }
            _ if step.success.is_some() => step.state = ChildState::Ready,
            Some(_) => step.state = ChildState::Leaving,
            None => step.write = Some(Write::Create),
        }

        if step.state == ChildState::Progressing {
            step.state = step.state_after(wanted.options.ready);
            let storage_class = step.look_up_storage_class(context);
            step.storage_class = storage_class.filter(|_| wanted.options.ready.is_none());
        }
        step
    }

    /// Builds a step that has its manifest and marks, but no patch or write yet. It moves the manifest out of
    /// `wanted`.
    fn from_wanted(wanted: &mut Wanted, context: PlanContext<'_>, inputs: &StepInputs) -> Self {
        let mut manifest = wanted.manifest.take();
        let key = &wanted.key;
        let member = context.family.get(key).map(|(object, _)| object);
        let existing = member.cloned().or_else(|| context.view.occupant(key));
        let old = existing.as_ref().and_then(|object| object.marks.as_ref());

        // A child that is being deleted will be created again with everything that the mutating
        // policies add, so its old marks are not compared.
        let comparable_marks =
            old.filter(|_| existing.as_ref().is_some_and(|object| !object.deleting));
        let content = manifest.as_ref().map(|manifest| {
            Content::compare(wanted, manifest, comparable_marks, inputs.mutation_failed)
        });

        let kept_marks = old.filter(|_| manifest.is_none() && wanted.record.is_none());
        // A Namespace that existed before it became a child may hold others' objects, so it is always retained.
        let is_taken_over = match member {
            Some(_) => old.is_some_and(|marks| marks.is_taken_over),
            None => key.kind.is_namespace() && existing.is_some(),
        };

        let old_epoch = old.and_then(|old| old.epoch.clone());
        let epoch = match manifest {
            Some(_) => wanted.options.epoch.as_deref().map(Into::into),
            None => old_epoch.clone(),
        };
        let renews = old_epoch.is_some() && epoch.is_some() && old_epoch != epoch;

        let retain =
            wanted.options.retain || is_taken_over || kept_marks.is_some_and(|old| old.retain);
        let marks = Marks {
            parent: context.parent.key.clone(),
            parent_uid: context.parent.uid.clone(),
            digest: content.map(|content| content.digest_mark),
            source: content.and_then(|content| content.source_mark),
            epoch,
            // A kept child keeps its place in the order unless the answer gives it one.
            order: kept_marks
                .filter(|_| wanted.order == 0)
                .map_or(wanted.order, |old| old.order),
            retain,
            needed_by_finalize: wanted.options.needed_by_finalize && !retain,
            is_taken_over,
            budget: wanted.budget,
        };
        let owned = !marks.retain
            && !marks.needed_by_finalize
            && !wanted.contains_retained
            && context.parent.key.can_own(key);

        if let Some(manifest) = &mut manifest {
            let mutation_waits = content.is_some_and(|content| content.mutation_waits);
            if mutation_waits && let Some(live) = &existing {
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

        let mut ignored = context
            .grant
            .ignored_fields(key, &context.family.own_namespaces);
        if manifest
            .as_ref()
            .is_some_and(|it| inputs.leaves_replicas(key, it, existing.as_ref()))
        {
            ignored.push("/spec/replicas".into());
        }

        Self {
            key: key.clone(),
            ignored,
            existing,
            manifest,
            content,
            record: None,
            marks,
            owned,
            options: wanted.options.clone(),
            renews,
            success: None,
            withholds_ttl: false,
            storage_class: None,
            ownership_patch: None,
            write: None,
            state: ChildState::Progressing,
            needs: Vec::new(),
        }
    }

    /// Works out whether a `once` child has succeeded, and sets `success` and `withholds_ttl`.
    /// `ready` is the plugin's own judgement, if it gave one.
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

        // A create-only child is never updated, so a different manifest is not new content.
        let entry_source = if self.options.create_only { 0 } else { source };
        let entry = once::entry(&context.parent.key, &self.key, entry_source);

        let is_up_to_date =
            self.options.create_only || self.content.is_none_or(|content| content.keeps_body());
        let current = self
            .existing
            .as_ref()
            .filter(|_| is_member && is_up_to_date);
        let shows_success_now = current.is_some_and(|object| ready.unwrap_or(object.has_succeeded));

        // The child may have succeeded and been deleted since the last decision.
        let seen = context
            .memory
            .succeeded
            .get(&self.key)
            .filter(|_| ready != Some(false));
        let was_seen_to_succeed =
            seen.is_some_and(|seen| self.options.create_only || *seen == source);
        let is_recorded = recorded.0.contains(&entry);

        let has_ttl = self
            .manifest
            .as_ref()
            .is_some_and(|manifest| once::has_ttl(&self.key, manifest));
        self.withholds_ttl = has_ttl && !is_recorded;
        self.success = (is_recorded || shows_success_now || was_seen_to_succeed).then_some(entry);
    }

    /// Chooses the ownership patch and the write for a child that exists and is the parent's or can be
    /// adopted.
    fn choose_patch_and_write(
        &mut self,
        object: &Object,
        wanted: &Wanted,
        membership: Option<Membership>,
        context: PlanContext<'_>,
        resync: bool,
    ) {
        let ownership_patch = self.ownership_patch_for(object, membership, context);
        self.write = self.write_for(object, wanted, ownership_patch, resync);
        if self.write == Some(Write::Recreate) && context.holds_prune(object) {
            self.write = None;
            self.state = ChildState::Held;
        }

        // An apply carries the marks. If there is no apply, outdated marks need their own patch.
        let needs_mark_patch = self.write.is_none() && !self.has_marks(object);

        // The grant may allow a kept child to be pruned but not written, if its kind is retired.
        let own_namespaces = &context.family.own_namespaces;
        if self.manifest.is_some() || context.grant.may_write(&self.key, own_namespaces) {
            self.ownership_patch =
                ownership_patch.or(needs_mark_patch.then_some(OwnershipPatch::Mark));
        }
    }

    /// Whether the object has this step's marks, ignoring those that change only with its content.
    pub(super) fn has_marks(&self, object: &Object) -> bool {
        let Marks { digest, source, .. } = self.marks;
        object.marks.as_ref().is_some_and(|marks| {
            Marks {
                digest,
                source,
                epoch: if self.renews { &self.marks } else { marks }.epoch.clone(),
                ..marks.clone()
            } == self.marks
        })
    }

    fn ownership_patch_for(
        &self,
        object: &Object,
        membership: Option<Membership>,
        context: PlanContext<'_>,
    ) -> Option<OwnershipPatch> {
        let Some(membership) = membership else {
            return patch_for_foreign(object, context);
        };
        if context.grant.take_over.has_traces_on(object) {
            return Some(OwnershipPatch::TakeOver);
        }

        let controller = object.label(marks::CONTROLLER);
        if membership == Membership::Earlier
            || controller.is_some_and(|name| name != context.grant.controller)
        {
            return Some(OwnershipPatch::Transfer);
        }

        let loses_mark = object.marks.as_ref().is_some_and(|old| {
            (old.budget.is_some() && self.marks.budget.is_none())
                || (old.epoch.is_some() && self.marks.epoch.is_none())
                || (old.order > 0 && self.marks.order == 0)
        });
        let ownership_changes = object.owner.is_some() != self.owned
            || object.is_retained() != self.marks.retain
            || object.is_needed_by_finalize() != self.marks.needed_by_finalize;
        // The garbage collector cannot follow a reference in a version that is no longer served, so
        // references follow the version in which a managed CRD stores its parents.
        let names_other_version = context.grant.parent.manages_crd()
            && object
                .owner
                .as_ref()
                .is_some_and(|owner| owner.api_version != context.parent.api_version);
        let needs_patch =
            controller.is_none() || ownership_changes || loses_mark || names_other_version;
        needs_patch.then_some(OwnershipPatch::Mark)
    }

    fn write_for(
        &self,
        object: &Object,
        wanted: &Wanted,
        ownership_patch: Option<OwnershipPatch>,
        resync: bool,
    ) -> Option<Write> {
        let options = &wanted.options;
        let content = self.content?;
        let lacks_ttl = options.once
            && !self.withholds_ttl
            && self
                .manifest
                .as_ref()
                .is_some_and(|manifest| once::has_ttl(&self.key, manifest))
            && !once::has_ttl(&self.key, &object.value());
        if self.ignores_manifest() {
            return (lacks_ttl && content.change == ContentChange::None).then_some(Write::Resync);
        }

        // A Job or a Pod cannot run again in place.
        let recreates = options.recreate
            || (options.once && (self.key.kind.is_job() || self.key.kind.is_pod()));
        let change = match self.renews {
            true => ContentChange::Body,
            false => content.change,
        };
        match change {
            ContentChange::Body if recreates => Some(Write::Recreate),
            ContentChange::Body | ContentChange::InPlace | ContentChange::Metadata => {
                Some(Write::Update)
            }
            ContentChange::None if ownership_patch.is_some() || !self.has_marks(object) => {
                Some(Write::Repair)
            }
            ContentChange::None if lacks_ttl => Some(Write::Resync),
            ContentChange::None if self.has_drifted(object) => Some(Write::Repair),
            ContentChange::None => (resync && !self.was_trimmed(object)).then_some(Write::Resync),
        }
    }

    /// The state of the child after its write, if it has one. `ready` is the plugin's own
    /// judgement, which overrides the observed health.
    fn state_after(&self, ready: Option<bool>) -> ChildState {
        let ready_if = |ready| {
            if ready {
                ChildState::Ready
            } else {
                ChildState::Progressing
            }
        };
        match (self.write, &self.existing) {
            (Some(Write::Recreate), _) => ChildState::Leaving,
            (None | Some(Write::Resync), Some(object)) => match (ready, &object.health) {
                (Some(ready), _) => ready_if(ready),
                (None, Health::Failed(cause)) => ChildState::Failed(cause.clone()),
                (None, Health::Suspended) => ChildState::Suspended,
                (None, health) => ready_if(*health == Health::Ready),
            },
            _ => ready_if(Health::is_immediate(&self.key.kind) && ready.unwrap_or(true)),
        }
    }

    /// Returns the value for [`Step::storage_class`].
    fn look_up_storage_class(&self, context: PlanContext<'_>) -> Option<(Query, bool)> {
        let is_settled = matches!(self.write, None | Some(Write::Resync));
        let is_pending =
            self.key.kind.is_volume_claim() && is_settled && self.state == ChildState::Progressing;
        if !is_pending {
            return None;
        }

        let volume_claim = self.existing.as_ref()?.value();
        let class_name = volume_claim["spec"]["storageClassName"].as_str()?;
        let kind = GroupKind::new("storage.k8s.io/v1", "StorageClass");
        let query = Query::Get(ObjectKey::new(kind, "", class_name));
        let waits = context
            .view
            .read(&query)
            .iter()
            .any(|class| class.value()["volumeBindingMode"] == "WaitForFirstConsumer");
        Some((query, waits))
    }
}

/// How an object that is not the parent's can become its child, if the grant allows that.
fn patch_for_foreign(object: &Object, context: PlanContext<'_>) -> Option<OwnershipPatch> {
    let grant = context.grant;
    let is_free = object.owner.is_none() && object.marks.is_none();
    // Only the namespaces that are already the parent's count here. `check` was less strict: it also counted the
    // Namespaces that the answer merely asks for.
    let own_namespaces = &context.family.own_namespaces;
    let is_granted = grant.may_write(&object.key, own_namespaces);
    let ownership_patch = if is_granted && grant.take_over.covers(object, context.parent) {
        OwnershipPatch::TakeOver
    } else if is_free && grant.may_adopt(&object.key, own_namespaces) {
        OwnershipPatch::Adopt
    } else {
        return None;
    };
    let is_forbidden = manifest::forbidden_kind(&object.value(), &object.key.kind).is_some();
    (!is_forbidden).then_some(ownership_patch)
}
