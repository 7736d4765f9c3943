//! Defines the [`Plan`], and builds it by comparing a checked answer with the observed children.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value, json};

use super::{
    Checked, PlanContext,
    check::Wanted,
    once,
    once::Successes,
    ownership::{claims_of, containers_of, is_container},
    sharing,
    status::PluginStatus,
    step::{ChildState, OwnershipPatch, Step, StepInputs, Write},
    take_over,
};
use crate::{
    api::Attempt,
    model::{Event, Object, ObjectKey, marks, pods, text},
};

/// The writes for one reconcile of a parent. They are executed in the order of these fields.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub add_finalizer: bool,
    /// Whether to give the parent an [`Anchor`](crate::api::Anchor).
    pub add_anchor: bool,
    /// The [mark of an attempt](crate::rollout::attempt) to give the parent.
    pub add_attempt: Option<String>,
    /// The children to delete whether or not the steps succeed.
    pub deletes: Vec<Object>,
    pub steps: Vec<Step>,
    /// The children that the answer leaves out. Those that are [due](Plan::due_prunes) are deleted
    /// if every step succeeds.
    pub to_prune: Vec<Object>,
    /// The children that the answer leaves out and that are being deleted already.
    pub terminating: Vec<Object>,
    /// The children that would be pruned or recreated, if a person confirmed it.
    pub held: Vec<Object>,
    /// What the plugin waits for, if its answer lacks children that it cannot work out yet. No child then counts as
    /// left out.
    pub incomplete: Option<String>,
    /// Whether to remove what the old controller has left on the parent, if every step succeeds.
    pub takes_over_parent: bool,
    pub edit: ParentEdit,
    pub delete_parent: bool,
    pub plugin_status: PluginStatus,
    /// Set during teardown: the children that the parent is waiting to see gone.
    pub leaving: Option<Vec<ObjectKey>>,
    /// Set by `finalize`: the clean-up children in the parent's namespace or in a Namespace that is
    /// its child. The host gives up on creating them if their namespace is being deleted.
    pub skippable_clean_up: Vec<ObjectKey>,
}

/// Changes to the parent's metadata. An annotation without a value is removed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ParentEdit {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, Option<String>>,
    pub remove_finalizer: bool,
}

impl ParentEdit {
    /// The edit as a merge patch of the parent's metadata.
    pub fn to_patch(&self, parent: &Object, controller: &str) -> Value {
        let mut metadata = json!({"labels": self.labels, "annotations": self.annotations});
        if self.remove_finalizer {
            let finalizer = marks::finalizer(controller);
            let others: Vec<_> = parent
                .finalizers
                .iter()
                .filter(|name| ***name != *finalizer)
                .collect();
            metadata["finalizers"] = json!(others);
        }
        metadata
    }
}

/// Which of the plugin's functions an answer comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PlanMode {
    /// With `resync`, unchanged children are applied too.
    Serve { resync: bool },
    /// The answer need not name every child, so all the recorded successes of `once` children are kept.
    Finalize,
}

impl Plan {
    /// The plan for an answer from `reconcile`. With `resync`, unchanged children are applied too.
    pub fn serve(checked: Checked, context: PlanContext<'_>, resync: bool) -> Self {
        let finalizer = marks::finalizer(&context.grant.controller);
        let has_finalizer = context.parent.has_finalizer(&finalizer);
        if checked.delete_parent {
            let add_finalizer = context.finalizes && !has_finalizer;
            return Self {
                add_finalizer,
                delete_parent: true,
                plugin_status: checked.plugin_status,
                ..Self::default()
            };
        }

        let mut plan = Self::for_named_children(checked, context, PlanMode::Serve { resync });
        let named = plan
            .steps
            .iter()
            .map(|step| &step.key)
            .chain(plan.deletes.iter().map(|child| &child.key));
        let named: HashSet<_> = named.collect();
        let left_out = context
            .family
            .removable()
            .filter(|child| plan.incomplete.is_none() && !named.contains(&child.key));
        for child in left_out.cloned() {
            if child.deleting {
                plan.terminating.push(child);
            } else if context.holds_prune(&child) {
                plan.held.push(child);
            } else {
                plan.to_prune.push(child);
            }
        }

        // The parent needs a finalizer if the plugin has clean-up to do, or if a child has no
        // ownerReference and so would be missed by the garbage collector.
        let parent = &context.parent.key;
        let will_be_missed = |step: &Step| {
            step.marks.needed_by_finalize || (!step.marks.retain && !parent.can_own(&step.key))
        };
        let needs_finalizer = context.finalizes
            || plan.steps.iter().any(will_be_missed)
            || context
                .family
                .removable()
                .any(|child| !child.is_collected_with(parent));
        plan.add_finalizer = needs_finalizer && !has_finalizer;
        plan.edit.remove_finalizer = has_finalizer && !needs_finalizer;
        plan.add_anchor = needs_finalizer && plan.lacks_anchor(context);
        plan.withdraw_confirmations(context);

        // The old controller's finalizer stays while that controller may still have children. A
        // create that has not been tried yet may turn out to collide with one of them.
        let may_hit_old_child = |step: &Step| {
            step.state == ChildState::Taken || (step.creates() && step.due().is_none())
        };
        plan.takes_over_parent = take_over::has_traces_on_parent(context.parent, context.grant)
            && plan.incomplete.is_none()
            && !plan.steps.iter().any(may_hit_old_child);

        // A decorated parent can be selected again in the middle of its teardown. Remove the record
        // that `finalize` is done, so that it runs at the next teardown.
        if has_finalizer && context.parent.annotation(&finalizer).is_some() {
            plan.edit.annotations.insert(finalizer, None);
        }
        plan
    }

    /// Whether the parent needs an [`Anchor`](crate::api::Anchor) and has none. The host can tell that a parent is
    /// deleted with the orphan policy when a child loses its ownerReference. A parent with no lasting child that has
    /// an ownerReference needs an anchor for that purpose.
    fn lacks_anchor(&self, context: PlanContext<'_>) -> bool {
        // Only a child that exists and will last counts. A create may be refused, and a Job or a `once` child may be
        // gone by the time that the parent is deleted.
        let would_show_orphaning = |step: &Step| {
            let exists = step.existing.is_some()
                && !matches!(step.state, ChildState::Taken | ChildState::Leaving);
            let kind = &step.key.kind;
            step.owned && exists && !step.options.once && !kind.is_job() && !is_container(kind)
        };
        !self.steps.iter().any(would_show_orphaning)
            && !marks::has_anchor(context.parent, &context.grant.controller)
    }

    /// Plans the children that the answer names and the edit of the parent, but prunes nothing.
    pub(super) fn for_named_children(
        checked: Checked,
        context: PlanContext<'_>,
        mode: PlanMode,
    ) -> Self {
        let controller = &context.grant.controller;
        let recorded = Successes::recorded_on(context.parent, controller);
        let inputs = StepInputs {
            resync: mode == PlanMode::Serve { resync: true },
            mutation_failed: checked.mutation_failed,
            successes: recorded,
            autoscaled: checked
                .children
                .iter()
                .filter_map(|child| {
                    let kept = || {
                        context
                            .family
                            .get(&child.key)
                            .map(|(object, _)| object.value())
                    };
                    let object = || child.manifest.clone().or_else(kept).unwrap_or_default();
                    let (kind, name, from_zero) = sharing::scale_target(&child.key.kind, object)?;
                    Some(((child.key.namespace.clone(), kind, name), from_zero))
                })
                .collect(),
        };
        let mut children = checked.children;
        note_retained_contents(&mut children, context);
        note_needs_of_finalize(&mut children, context);
        let mut steps: Vec<_> = children
            .iter_mut()
            .map(|wanted| Step::new(wanted, context, &inputs))
            .collect();

        let mut in_order: Vec<_> = (0..steps.len()).collect();
        in_order.sort_by_key(|index| children[*index].order);
        for index in in_order {
            wait_for_predecessors(&mut steps, index, &children[index]);
        }

        let parent = context.parent;
        let labels = checked
            .labels
            .into_iter()
            .filter(|(key, value)| parent.label(key) != Some(value));
        let annotations = checked.annotations.into_iter();
        let annotations =
            annotations.filter(|(key, value)| parent.annotation(key).as_ref() != Some(value));
        let mut edit = ParentEdit {
            labels: labels.collect(),
            annotations: annotations.map(|(key, value)| (key, Some(value))).collect(),
            remove_finalizer: false,
        };

        let entries = steps.iter().filter_map(|step| step.success.clone());
        let mut successes = Successes(entries.collect());
        if mode == PlanMode::Finalize || checked.incomplete.is_some() {
            successes.0.extend(inputs.successes.0.iter().cloned());
        }
        if successes != inputs.successes {
            edit.annotations
                .insert(marks::once(controller), successes.to_annotation());
        }

        let mut plugin_status = checked.plugin_status;
        plugin_status.suspended = steps
            .iter()
            .filter(|step| step.state == ChildState::Suspended)
            .map(|step| step.key.clone())
            .collect();
        let deletes = checked
            .deletes
            .into_iter()
            .filter(|child| !child.deleting)
            .collect();
        let held = steps.iter().filter(|step| step.state == ChildState::Held);
        Self {
            held: held.filter_map(|step| step.existing.clone()).collect(),
            steps,
            deletes,
            incomplete: checked.incomplete,
            edit,
            plugin_status,
            ..Self::default()
        }
    }

    /// Sets `add_attempt` if this reconcile creates or changes a `once` child, and the parent does not have this
    /// attempt's mark yet.
    pub fn mark_attempt(&mut self, attempt: &Attempt, parent: &Object, controller: &str) {
        if self
            .steps
            .iter()
            .any(|step| step.options.once && step.has_new_content() && step.due().is_some())
        {
            let stored = parent.annotation(&marks::attempt(controller));
            self.add_attempt = Some(attempt.mark()).filter(|mark| Some(mark) != stored.as_ref());
        }
    }

    /// Whether the plan has anything to write, apart from the parent's status.
    pub fn writes(&self) -> bool {
        let edits_parent = self.add_finalizer
            || self.add_anchor
            || self.delete_parent
            || self.takes_over_parent
            || self.edit != ParentEdit::default();
        edits_parent
            || !self.deletes.is_empty()
            || !self.to_prune.is_empty()
            || self.steps.iter().any(Step::acts)
    }

    /// Whether the plan must not rest on an old reply. That is so if it writes or deletes an external, even if that is not
    /// due yet, and if it decides whose an external is.
    pub fn needs_fresh_replies(&self) -> bool {
        let needs_them = |step: &Step| {
            let has_write = step.external().map(|it| it.write.is_some());
            let writes = has_write == Some(true) && step.state != ChildState::Taken;
            writes || (has_write.is_some() && step.existing.is_none())
        };
        let mut deleted = self.deletes.iter().chain(&self.to_prune);
        self.steps.iter().any(needs_them) || deleted.any(|it| it.key.kind.is_external())
    }

    /// The records of the externals for which this reconcile may send a request.
    pub fn due_externals(&self) -> impl Iterator<Item = &ObjectKey> {
        let written = self.steps.iter().filter(|it| it.due().is_some());
        let deleted = self.deletes.iter().chain(&self.to_prune);
        let keys = written.map(|it| &it.key).chain(deleted.map(|it| &it.key));
        keys.filter(|it| it.kind.is_external())
    }

    /// The steps that create a workload or give one new content, whether or not that is due yet.
    pub fn workload_changes(&self) -> impl Iterator<Item = &Step> {
        let steps = self.steps.iter();
        steps.filter(|step| step.has_new_content() && pods::is_workload(&step.key.kind))
    }

    /// A warning if Kubernetes will delete a finished Job that the host would then create again.
    pub fn rerun_warning(&self) -> Option<Event> {
        let will_rerun = |step: &&Step| {
            !step.options.once
                && step
                    .manifest
                    .as_ref()
                    .is_some_and(|manifest| once::has_ttl(&step.key, manifest))
        };
        let jobs = text::some_of(self.steps.iter().filter(will_rerun).map(|step| &step.key));
        if jobs.is_empty() {
            return None;
        }
        let message = format!(
            "{jobs} will run again each time that {} has it deleted; give it the option once",
            once::TTL
        );
        Some(Event {
            warning: true,
            reason: "JobWillRerun".into(),
            message,
        })
    }
}

/// Sets [`Wanted::contains_retained`].
fn note_retained_contents(children: &mut [Wanted], context: PlanContext<'_>) {
    if !children.iter().any(|child| is_container(&child.key.kind)) {
        return;
    }
    let wanted = children.iter().filter(|child| child.options.retain);
    let wanted = wanted.map(|child| (&child.key, child.manifest.clone().unwrap_or_default()));
    let existing = context.family.members().filter(|child| child.is_retained());
    let retained = wanted.chain(existing.map(|child| (&child.key, child.value())));
    let containers: HashSet<_> = retained
        .flat_map(|(key, content)| containers_of(key, &content, context.view))
        .collect();
    for child in children {
        child.contains_retained = containers.contains(&child.key);
    }
}

/// Gives the option `needed_by_finalize` to each kept child that has its mark, and to each child without which a child
/// with the option cannot last.
fn note_needs_of_finalize(children: &mut [Wanted], context: PlanContext<'_>) {
    let live = |child: &Wanted| context.family.get(&child.key).map(|(object, _)| object);
    let is_needed = |child: &&Wanted| {
        let is_kept_with_mark =
            child.manifest.is_none() && live(child).is_some_and(|it| it.is_needed_by_finalize());
        !child.options.retain && (child.options.needed_by_finalize || is_kept_with_mark)
    };
    let mut unvisited: Vec<_> = children.iter().filter(is_needed).collect();
    if unvisited.is_empty() {
        return;
    }

    let by_key: HashMap<_, _> = children.iter().map(|child| (&child.key, child)).collect();
    let mut needed = HashSet::new();
    while let Some(child) = unvisited.pop() {
        if !needed.insert(child.key.clone()) {
            continue;
        }
        let live_content = live(child).map(|object| object.value());
        for content in child.manifest.iter().chain(&live_content) {
            let mut keys = containers_of(&child.key, content, context.view);
            keys.extend(claims_of(&child.key, content));
            unvisited.extend(keys.iter().filter_map(|key| by_key.get(key)));
        }
    }
    for child in children {
        child.options.needed_by_finalize = needed.contains(&child.key);
    }
}

/// Holds back a child's creation, adoption or new content until the children that it is ordered
/// after are ready.
fn wait_for_predecessors(steps: &mut [Step], index: usize, wanted: &Wanted) {
    let options = &wanted.options;
    let adopts = steps[index].ownership_patch == Some(OwnershipPatch::Adopt);
    let before = match steps[index].write {
        Some(Write::Create) => options.after.clone(),
        Some(Write::Update | Write::Recreate) => {
            [&options.after[..], &options.update_after].concat()
        }
        None if adopts => options.after.clone(),
        _ => return,
    };

    let blocker = before
        .iter()
        .find(|earlier| !steps[**earlier].lets_others_follow());
    if let Some(&blocker) = blocker {
        steps[index].state = ChildState::Waiting(steps[blocker].key.clone());
        if adopts {
            steps[index].ownership_patch = None;
        }
    } else {
        steps[index].needs = before
            .into_iter()
            .filter(|earlier| steps[*earlier].acts())
            .collect();
    }
}
