//! Says what all the writes of a run come to for one child.

use oarlock_core::{
    children::{OwnershipPatch, Plan, Step, Write},
    model::{Object, ObjectKey, marks, marks::unmarked, pods},
};
use serde_json::{Value, json};

use crate::{
    change::{Change, Verb, When},
    claims,
    field::{Field, Removals},
    play::{Run, Trace},
    reaction,
};

/// Whether the current revision does the same to the child as the candidate does in `trace`.
pub fn is_pending(key: &ObjectKey, trace: &Trace, current: &Run) -> bool {
    let summary = |it: &Trace| (verb_of(it), it.is_held, it.waits);
    let pending = current.traces.get(key);
    // An adoption is never pending. A new grant may be its cause, and both revisions are played under that grant.
    verb_of(trace) != Verb::Adopt
        && pending.is_some_and(|it| {
            summary(it) == summary(trace)
                && (verb_of(it) == Verb::Delete || it.marks() == trace.marks())
        })
}

/// What the candidate's `trace` does to a child. It is one change, with more if the child loses its retention or its claims.
pub fn changes(
    key: &ObjectKey,
    mut trace: Trace,
    when: When,
    current: Option<&Run>,
) -> Vec<Change> {
    let (when, when_marked) = (trace.when(when), trace.when_marked(when));
    let live = trace.live.clone().filter(|_| trace.begins_with_live());
    let (verb, fields) = verb_and_fields(&trace, current.and_then(|it| wanted_by(it, key)));
    let mut change = Change {
        round: trace.first_round,
        is_held: trace.is_held,
        is_estimate: verb == Verb::Adopt
            || (verb == Verb::Update && current.is_none_or(|it| step_of(it, key).is_none())),
        fields,
        ..Change::new(verb, when, key, live.as_ref())
    };
    note_pods(&mut change, &trace);
    change.is_estimate |=
        change.restarts && verb == Verb::Update && change.fields.iter().all(gains_blank);

    let retention = [&trace.before, &trace.after].map(|it| it.as_ref().map(|it| it.is_retained()));
    let is_unretained = !trace.was_deleted && retention == [Some(true), Some(false)];
    let claims = claims::lost_with(key, &trace);
    change.plan = plan_of(&mut trace, verb).map(Box::new);

    let unretain = || Change::new(Verb::Unretain, when_marked, key, live.as_ref());
    let mut all = match verb {
        _ if !is_unretained && when_marked != when => {
            vec![
                Change::new(Verb::Mark, when_marked, key, live.as_ref()),
                change,
            ]
        }
        _ if !is_unretained => vec![change],
        Verb::Mark => vec![Change {
            plan: change.plan,
            ..unretain()
        }],
        _ => vec![unretain(), change],
    };
    all.extend(claims.iter().map(|claim| Change {
        is_indirect: true,
        ..Change::new(Verb::Delete, when, claim, None)
    }));
    all
}

/// The verb as far as the kinds of the writes tell it. An update may yet turn out to change no content.
fn verb_of(trace: &Trace) -> Verb {
    let is_to_return = trace
        .steps
        .last()
        .is_some_and(|it| it.write == Some(Write::Recreate));
    let stays = trace.after.is_some() || is_to_return;
    // The step may have seen the Job after the play had made it succeed.
    let runs_again = trace.steps.first().is_some_and(Step::replaces_finished_run)
        && trace.before.as_ref().is_some_and(|it| it.has_succeeded);
    if runs_again {
        Verb::RunAgain
    } else if trace.before.is_none() {
        if stays {
            Verb::Create
        } else {
            Verb::CreateBriefly
        }
    } else if trace.was_deleted {
        if stays { Verb::Recreate } else { Verb::Delete }
    } else if trace.steps.iter().any(adopts) {
        Verb::Adopt
    } else if trace.writes().next().is_some() {
        Verb::Update
    } else {
        Verb::Mark
    }
}

/// `wanted_today` is the child's manifest under the current revision, if that is known.
fn verb_and_fields(trace: &Trace, wanted_today: Option<Value>) -> (Verb, Vec<Field>) {
    let verb = verb_of(trace);
    let fields_of = |step: &Step| changed_fields(trace, step, wanted_today.as_ref());
    let last_fields = || {
        trace
            .writes()
            .next_back()
            .map(fields_of)
            .unwrap_or_default()
    };
    match verb {
        Verb::Recreate | Verb::RunAgain | Verb::Adopt => (verb, last_fields()),
        Verb::Update => {
            let lasting = last_fields();
            if !lasting.is_empty() {
                return (verb, lasting);
            }
            match trace.writes().map(fields_of).find(|it| !it.is_empty()) {
                Some(fields) => (Verb::UpdateBriefly, fields),
                None if has_new_content(trace) => (verb, Vec::new()),
                None => (Verb::Mark, changed_marks(trace)),
            }
        }
        Verb::Mark => (verb, changed_marks(trace)),
        _ => (verb, Vec::new()),
    }
}

/// Whether the step adopts an object that no WasmController has written, or takes one over.
fn adopts(step: &Step) -> bool {
    let is_foreign = |it: &Object| it.label(marks::CONTROLLER).is_none();
    step.ownership_patch == Some(OwnershipPatch::TakeOver)
        || step.existing.as_ref().is_some_and(is_foreign)
}

/// The run's last step for this child.
fn step_of<'a>(run: &'a Run, key: &ObjectKey) -> Option<&'a Step> {
    let written = run.traces.get(key).and_then(|it| it.steps.last());
    run.plan.steps.iter().find(|it| it.key == *key).or(written)
}

/// The child's manifest under the current revision, if that says what the child holds.
fn wanted_by(current: &Run, key: &ObjectKey) -> Option<Value> {
    let step = step_of(current, key).filter(|it| !it.ignores_manifest())?;
    step.manifest_in_effect()
}

/// The fields in which the step's manifest differs from the one that is wanted today, or else from the child.
fn changed_fields(trace: &Trace, step: &Step, wanted_today: Option<&Value>) -> Vec<Field> {
    let Some((before, manifest)) = trace.before.as_ref().zip(step.manifest_in_effect()) else {
        return Vec::new();
    };
    let (before, manifest) = (unmarked(&before.value()), unmarked(&manifest));
    let mut fields = Field::all_between(&before, &manifest, Removals::Ignored);
    if let Some(today) = wanted_today {
        let mut changed = Field::all_between(&unmarked(today), &manifest, Removals::Shown);
        // A field may only spell out what the child has already, such as a default.
        let is_new_to_child =
            |it: &Field| it.new.is_null() || fields.iter().any(|live| live.overlaps(&it.path));
        changed.retain(|it| trace.was_deleted || is_new_to_child(it));
        return changed;
    }
    // Of the fields that the manifest lacks, only the apply shows which go.
    if let Some(after) = trace
        .after
        .as_ref()
        .filter(|_| verb_of(trace) == Verb::Update)
    {
        let applied = Field::all_between(&before, &unmarked(&after.value()), Removals::Shown);
        let is_further =
            |it: &Field| it.new.is_null() && !fields.iter().any(|known| known.overlaps(&it.path));
        let removed: Vec<_> = applied.into_iter().filter(is_further).collect();
        fields.extend(removed);
    }
    fields
}

/// Whether an update gives the child anything that it does not have, as when it also undoes someone's edit.
fn has_new_content(trace: &Trace) -> bool {
    let step = trace.writes().rfind(|it| it.write == Some(Write::Update));
    let differs = |(before, manifest): (&Object, Value)| {
        !Field::all_between(
            &unmarked(&before.value()),
            &unmarked(&manifest),
            Removals::Ignored,
        )
        .is_empty()
    };
    (trace.before.as_ref())
        .zip(step.and_then(Step::manifest_in_effect))
        .is_some_and(differs)
}

/// The marks that change, without the digests, which tell a reader nothing.
fn changed_marks(trace: &Trace) -> Vec<Field> {
    let annotations = |child: &Option<Object>| {
        let marks = child
            .as_ref()
            .and_then(|it| Some(it.marks.as_ref()?.annotations(&it.key)));
        let mut marks = marks.unwrap_or_default();
        marks.retain(|name, _| {
            ![marks::DIGEST, marks::SOURCE, marks::IDENTITY].contains(&name.as_str())
        });
        json!({"metadata": {"annotations": marks}})
    };
    Field::all_between(
        &annotations(&trace.before),
        &annotations(&trace.after),
        Removals::Shown,
    )
}

/// Sets `restarts` and `starts_pods`.
fn note_pods(change: &mut Change, trace: &Trace) {
    let kind = &change.key.kind;
    if !pods::is_workload(kind) {
        return;
    }
    change.restarts = match (change.verb, &trace.before) {
        (Verb::Recreate, Some(before)) => before.field("/spec/replicas") != 0,
        (Verb::Adopt | Verb::Update | Verb::UpdateBriefly, Some(before)) => {
            // An apply in memory loses the defaults in an atomic list, so a new template counts only if a manifest's is.
            let part = if kind.is_pod() {
                "spec"
            } else {
                "spec.template"
            };
            let has_new_template =
                trace.writes().count() > 1 || change.fields.iter().any(|it| it.overlaps(part));
            let versions: Vec<_> = [before]
                .into_iter()
                .chain(&trace.versions)
                .map(|it| it.value())
                .collect();
            let restarts = |pair: &[Value]| {
                (has_new_template && pods::are_replaced(kind, &pair[0], &pair[1]))
                    || pods::is_resumed(&pair[0], &pair[1])
            };
            let has_pods = Vec::from_iter(versions.iter().map(|it| it["spec"]["replicas"] != 0));
            let is_stopped_for_a_while =
                matches!(has_pods[..], [true, .., true]) && has_pods.contains(&false);
            is_stopped_for_a_while || versions.windows(2).any(restarts)
        }
        _ => false,
    };
    let last_manifest = trace
        .writes()
        .next_back()
        .and_then(|it| it.manifest.as_ref());
    let has_pods = last_manifest.is_some_and(|it| it["spec"]["replicas"] != 0);
    let had_pods = || {
        trace
            .before
            .as_ref()
            .is_some_and(|it| it.field("/spec/replicas") != 0)
    };
    change.stops = change.verb == Verb::Update && !has_pods && had_pods();
    change.starts_pods = change.restarts || (change.verb.is_create() && has_pods);
}

/// Whether the field gains a value that the API server may drop, or may take for one that is set.
fn gains_blank(field: &Field) -> bool {
    field.old.is_null()
        && [json!(false), json!(0), json!(""), json!([]), json!({})].contains(&field.new)
}

/// The plan that makes the change to the live object in one step. It takes that step out of the trace.
fn plan_of(trace: &mut Trace, verb: Verb) -> Option<Plan> {
    if verb == Verb::Delete {
        return Some(Plan {
            deletes: vec![trace.live.clone().filter(|_| trace.begins_with_live())?],
            ..Plan::default()
        });
    }
    // The last content is the one that stays. But the API server would refuse some values that the play has made up.
    let is_fit = |step: &Step| {
        step.write.is_some()
            && !step
                .manifest
                .as_ref()
                .is_some_and(reaction::has_made_up_value)
    };
    let index = match verb {
        Verb::UpdateBriefly => trace.steps.iter().position(is_fit),
        _ => trace.steps.iter().rposition(is_fit),
    };
    let ownership_patch = trace.steps.first()?.ownership_patch;
    let mut step = trace.steps.swap_remove(index.unwrap_or(0)).made_due();

    let version = |it: &Option<Object>| it.as_ref().map(|it| (it.uid.clone(), it.version));
    if version(&step.existing) != version(&trace.live) {
        // It compares the manifest with what an earlier round has written.
        step.content = None;
    }
    step.write = match trace.live {
        None => Some(Write::Create),
        Some(_) if trace.was_deleted || !trace.begins_with_live() => Some(Write::Recreate),
        Some(_) => step.write,
    };
    step.existing = trace.live.clone();
    step.ownership_patch = ownership_patch;
    Some(Plan {
        steps: vec![step],
        ..Plan::default()
    })
}
