//! Says what all the writes of a play come to for one child.

use oarlock_core::{
    children::{OwnershipPatch, Plan, Step, Write},
    model::{Object, ObjectKey, marks, marks::unmarked, pods},
};
use serde::Serialize;
use serde_json::Value;

use crate::{
    field::{Field, Removals},
    play::{Played, Trace},
};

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
    /// It is created, and deleted again before the parent has settled, as a chart's hook may be.
    CreateBriefly,
    Update,
    /// The parent's labels, annotations or finalizers change.
    Edit,
    /// The parent's status changes, or a decorator's conditions in it.
    Status,
    /// Only the host's own marks change.
    Mark,
}

impl Verb {
    /// Whether it counts against `maxDeletes`.
    pub fn is_loss(self) -> bool {
        matches!(self, Self::Delete | Self::Recreate | Self::Unretain)
    }

    pub fn is_create(self) -> bool {
        matches!(self, Self::Create | Self::CreateBriefly)
    }
}

/// When a change would be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum When {
    /// As the rollout reaches the parent.
    Rollout,
    /// Once something has happened that a rehearsal cannot bring about, such as a child that the plugin itself calls
    /// unready becoming ready.
    Waiting,
    /// When the plugin has asked to be called again.
    Requeue,
}

/// What a candidate revision would do to one object.
pub struct Change {
    pub verb: Verb,
    pub when: When,
    pub key: ObjectKey,
    /// The object as it is in the cluster.
    pub live: Option<Object>,
    pub fields: Vec<Field>,
    /// Its delete waits for a person, or for the approval of this rollout.
    pub is_held: bool,
    /// It replaces Pods that are running.
    pub restarts: bool,
    /// It replaces Pods or starts new ones.
    pub starts_pods: bool,
    /// A plan that makes this change alone, and at once. `None` if there is nothing for the API server to judge.
    pub plan: Option<Box<Plan>>,
}

impl Change {
    pub fn new(verb: Verb, when: When, key: &ObjectKey, live: Option<&Object>) -> Self {
        Self {
            verb,
            when,
            key: key.clone(),
            live: live.cloned(),
            fields: Vec::new(),
            is_held: false,
            restarts: false,
            starts_pods: false,
            plan: None,
        }
    }

    /// What the candidate's `trace` does to a child, or `None` if the current revision does the same in its own play.
    pub fn of_child(
        key: &ObjectKey,
        mut trace: Trace,
        when: When,
        current: Option<&Played>,
    ) -> Vec<Self> {
        let verb = verb_of(&trace);
        // An adoption is never left out. A new grant may be its cause, and both revisions are played under that grant.
        let pending = current.and_then(|it| it.traces.get(key));
        if verb != Verb::Adopt && pending.is_some_and(|it| is_alike(it, &trace)) {
            return Vec::new();
        }

        let when = match when {
            When::Rollout if trace.waits => When::Waiting,
            when => when,
        };
        let mut change = Self::new(verb, when, key, trace.before.as_ref());
        change.is_held = trace.is_held;
        if matches!(verb, Verb::Recreate | Verb::Adopt | Verb::Update) {
            change.fields = changed_fields(&trace, current.and_then(|it| wanted_by(it, key)));
        }
        if verb == Verb::Update && change.fields.is_empty() && is_same_content(&trace) {
            change.verb = Verb::Mark;
        }
        if change.verb == Verb::Mark {
            change.fields = changed_marks(&trace);
        }
        change.note_pods(&trace);

        let is_retained = |it: &Option<Object>| it.as_ref().map(|it| it.is_retained());
        let is_unretained = !trace.was_deleted
            && (is_retained(&trace.before), is_retained(&trace.after)) == (Some(true), Some(false));
        change.plan = plan_of(&mut trace).map(Box::new);
        if !is_unretained {
            return vec![change];
        }
        let unretain = Self::new(Verb::Unretain, when, key, trace.before.as_ref());
        match change.verb {
            Verb::Mark => vec![Self {
                plan: change.plan,
                ..unretain
            }],
            _ => vec![unretain, change],
        }
    }

    /// Works the fields out afresh from the whole object as a dry run has left it.
    pub fn take_result(&mut self, after: &Value) {
        let Some(live) = &self.live else { return };
        let [before, mut after] = [&live.value(), after].map(unmarked);
        // The API server leaves an empty list out, and the diff should name each finalizer that goes.
        if !live.finalizers.is_empty() && after["metadata"]["finalizers"].is_null() {
            after["metadata"]["finalizers"] = serde_json::json!([]);
        }
        self.fields = Field::all_between(&before, &after, Removals::Shown);
        self.restarts = pods::are_replaced(&self.key.kind, &before, &after);
    }

    fn note_pods(&mut self, trace: &Trace) {
        let kind = &self.key.kind;
        let Some(manifest) = last_manifest(trace).filter(|_| pods::is_workload(kind)) else {
            return;
        };
        if manifest["spec"]["replicas"] == 0 {
            return;
        }
        let part = if kind.is_pod() {
            "spec"
        } else {
            "spec.template"
        };
        let has_new_pods = self.fields.iter().any(|field| field.overlaps(part));
        self.starts_pods = self.verb.is_create() || self.verb == Verb::Recreate || has_new_pods;

        let Some(before) = trace
            .before
            .as_ref()
            .filter(|_| self.starts_pods && !self.verb.is_create())
        else {
            return;
        };
        self.restarts = match &trace.after {
            Some(after) if self.verb != Verb::Recreate => {
                pods::are_replaced(kind, &before.value(), &after.value())
            }
            _ => before.field("/spec/replicas") != 0,
        };
    }
}

fn verb_of(trace: &Trace) -> Verb {
    let last_write = trace.steps.last().and_then(|step| step.write);
    let stays = trace.after.is_some() || last_write == Some(Write::Recreate);
    let is_new =
        trace.before.is_none() || trace.steps.first().is_some_and(Step::replaces_finished_run);
    match (is_new, trace.was_deleted) {
        (true, _) if stays => Verb::Create,
        (true, _) => Verb::CreateBriefly,
        (false, true) if stays => Verb::Recreate,
        (false, true) => Verb::Delete,
        (false, false) if trace.steps.iter().any(adopts) => Verb::Adopt,
        (false, false) if trace.steps.iter().any(|it| it.write.is_some()) => Verb::Update,
        (false, false) => Verb::Mark,
    }
}

/// Whether the step adopts an object that no WasmController has written, or takes one over.
fn adopts(step: &Step) -> bool {
    let is_foreign = |it: &Object| it.label(marks::CONTROLLER).is_none();
    step.ownership_patch == Some(OwnershipPatch::TakeOver)
        || step.existing.as_ref().is_some_and(is_foreign)
}

fn last_manifest(trace: &Trace) -> Option<&Value> {
    let mut writes = trace.steps.iter().filter(|step| step.write.is_some());
    writes.next_back()?.manifest.as_ref()
}

/// Whether two plays do the same to a child. The marks in a manifest cover its content and its options.
fn is_alike(one: &Trace, other: &Trace) -> bool {
    let marks = |trace: &Trace| trace.steps.last().map(|step| step.marks.clone());
    (verb_of(one), one.is_held, one.waits) == (verb_of(other), other.is_held, other.waits)
        && marks(one) == marks(other)
}

/// The child's manifest under the current revision, if that says what the child holds.
fn wanted_by(current: &Played, key: &ObjectKey) -> Option<Value> {
    let written = current.traces.get(key).and_then(|it| it.steps.last());
    let step = current
        .plan
        .steps
        .iter()
        .find(|it| it.key == *key)
        .or(written)?;
    step.manifest_in_effect()
        .filter(|_| !step.ignores_manifest())
}

fn changed_fields(trace: &Trace, wanted_today: Option<Value>) -> Vec<Field> {
    let mut writes = trace.steps.iter().filter(|step| step.write.is_some());
    let after = writes.next_back().and_then(Step::manifest_in_effect);
    let Some((live, after)) = trace.before.as_ref().zip(after) else {
        return Vec::new();
    };
    let (before, removals) = match wanted_today {
        Some(manifest) => (manifest, Removals::Shown),
        None => (live.value(), Removals::Ignored),
    };
    Field::all_between(&unmarked(&before), &unmarked(&after), removals)
}

/// Whether the writes leave all of the child as it was, but for its marks.
fn is_same_content(trace: &Trace) -> bool {
    let content = |it: &Option<Object>| it.as_ref().map(|it| unmarked(&it.value()));
    content(&trace.before) == content(&trace.after)
        || trace.steps.iter().all(|it| it.write != Some(Write::Update))
}

/// The marks that change, without the digests, which tell a reader nothing.
fn changed_marks(trace: &Trace) -> Vec<Field> {
    let annotations = |it: &Option<Object>| {
        let marks = it
            .as_ref()
            .and_then(|it| Some(it.marks.as_ref()?.annotations(&it.key)));
        let mut marks = marks.unwrap_or_default();
        marks.retain(|name, _| {
            ![marks::DIGEST, marks::SOURCE, marks::IDENTITY].contains(&name.as_str())
        });
        serde_json::json!({"metadata": {"annotations": marks}})
    };
    Field::all_between(
        &annotations(&trace.before),
        &annotations(&trace.after),
        Removals::Shown,
    )
}

/// The plan that takes the child from how it was to its last content in one step. It takes the steps out of the trace.
fn plan_of(trace: &mut Trace) -> Option<Plan> {
    let verb = verb_of(trace);
    if verb == Verb::Delete {
        return Some(Plan {
            deletes: Vec::from_iter(trace.before.clone()),
            ..Plan::default()
        });
    }
    let ownership_patch = trace.steps.first()?.ownership_patch;
    let is_only_step = trace.steps.len() == 1;
    let last_write = trace.steps.iter().rposition(|step| step.write.is_some());
    let mut step = trace.steps.swap_remove(last_write.unwrap_or(0)).made_due();
    step.existing = trace.before.clone();
    step.ownership_patch = ownership_patch;
    if !is_only_step {
        // It compares the manifest with what an earlier round has written.
        step.content = None;
    }
    step.write = match trace.before {
        None => Some(Write::Create),
        Some(_) if trace.was_deleted => Some(Write::Recreate),
        Some(_) => step.write,
    };
    Some(Plan {
        steps: vec![step],
        ..Plan::default()
    })
}
