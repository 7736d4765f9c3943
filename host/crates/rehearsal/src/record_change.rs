//! Says what the writes of a run come to for an external, and for an object that is patched.

use oarlock_core::{
    children::{Plan, Write},
    model::{Object, ObjectKey, pods, record},
};
use serde_json::{Value, json};

use crate::{
    change::{Change, Verb, When},
    field::{Field, Removals},
    play::{Run, Trace},
};

/// What the candidate's `trace` does to an external, unless the current revision does the same.
pub fn of_external(
    key: &ObjectKey,
    trace: &Trace,
    when: When,
    current: Option<&Run>,
) -> Vec<Change> {
    let summary = |it: &Trace| {
        (
            verb_of(it),
            it.is_held,
            it.waits,
            it.requests.clone(),
            kept_parts(&it.after),
        )
    };
    let pending = current.and_then(|it| it.traces.get(key));
    // An adoption is never pending, since a new grant may be its cause.
    if verb_of(trace) != Verb::Adopt && pending.is_some_and(|it| summary(it) == summary(trace)) {
        return Vec::new();
    }
    let live = trace.live.as_ref().filter(|_| trace.begins_with_live());
    let change = |verb| Change::new(verb, trace.when(when), key, live);
    let retention = [&trace.before, &trace.after].map(|it| it.as_ref().map(|it| it.is_retained()));
    let unretain = (retention == [Some(true), Some(false)])
        .then(|| Change::new(Verb::Unretain, trace.when_marked(when), key, live));
    let verb = verb_of(trace);
    let fields = match (verb, trace.requests.last()) {
        (Verb::Delete, _) => Vec::new(),
        // A list into which a POST adds it is not its earlier content.
        (_, Some(request)) => {
            let read = trace
                .last_read
                .as_ref()
                .filter(|it| verb != Verb::Create && !it.is_array());
            fields_of(request.to_value(), read)
        }
        (Verb::Adopt, None) => Vec::new(),
        (_, None) => Field::all_between(
            &kept_parts(&trace.before),
            &kept_parts(&trace.after),
            Removals::Shown,
        ),
    };
    let is_news = verb != Verb::Mark || (!fields.is_empty() && unretain.is_none());
    let own = Change {
        fields,
        round: trace.first_round,
        is_held: trace.is_held,
        requests: trace.requests.iter().map(ToString::to_string).collect(),
        ..change(verb)
    };
    unretain.into_iter().chain(is_news.then_some(own)).collect()
}

fn verb_of(trace: &Trace) -> Verb {
    let is_deleted_by_write = trace.writes().any(|it| it.write == Some(Write::Recreate));
    let loses_something = trace
        .before
        .as_ref()
        .is_some_and(record::is_lost_if_deleted);
    let is_adopted = trace.steps.first().is_some_and(|it| it.write.is_none());
    match (&trace.before, &trace.after) {
        (Some(_), _) if is_deleted_by_write || (trace.was_deleted && loses_something) => {
            Verb::Delete
        }
        (Some(_), _) if trace.requests.is_empty() => Verb::Mark,
        (Some(_), _) => Verb::Update,
        (None, _) if is_adopted => Verb::Adopt,
        (None, Some(_)) => Verb::Create,
        (None, None) => Verb::CreateBriefly,
    }
}

/// The parts of a record that say what will become of the external later.
fn kept_parts(record: &Option<Object>) -> Value {
    let Some(record) = record else {
        return json!({});
    };
    let delete = record.field("/spec/delete");
    let request = delete["method"].as_str().zip(delete["path"].as_str());
    json!({
        "delete": request.map(|(method, path)| format!("{method} {path}")),
        "retain": record.is_retained(),
        "order": record.order(),
    })
}

/// The fields of a request's body. If its path has been read, only those that differ from that reply.
fn fields_of(mut request: Value, read: Option<&Value>) -> Vec<Field> {
    let body = ["json", "text", "base64"]
        .into_iter()
        .map(|it| request[it].take());
    let Some(body) = body.into_iter().find(|it| !it.is_null()) else {
        return Vec::new();
    };
    let new = json!({"body": body});
    let differing =
        read.map(|old| Field::all_between(&json!({"body": old}), &new, Removals::Ignored));
    differing
        .filter(|it| !it.is_empty())
        .unwrap_or_else(|| Field::all_of(&new))
}

/// What the candidate's patches do to an object, unless the current revision leaves the object the same.
pub fn of_target(
    key: &ObjectKey,
    trace: &Trace,
    when: When,
    current: Option<&Run>,
) -> Option<Change> {
    let live = trace
        .before
        .as_ref()
        .filter(|_| !trace.patches.is_empty())?;
    let before = live.value();
    let patched_by = |trace: &Trace| {
        let mut object = before.clone();
        trace
            .patches
            .iter()
            .for_each(|it| json_patch::merge(&mut object, it));
        object["metadata"]["resourceVersion"] = before["metadata"]["resourceVersion"].clone();
        object
    };
    let after = patched_by(trace);
    let today = current.and_then(|it| it.traces.get(key)).map(patched_by);
    if after == before || today.as_ref() == Some(&after) {
        return None;
    }
    let is_workload = pods::is_workload(&key.kind);
    let has_pods = |object: &Value| is_workload && object["spec"]["replicas"] != 0;
    let restarts =
        pods::are_replaced(&key.kind, &before, &after) && has_pods(&before) && has_pods(&after);
    Some(Change {
        fields: Field::all_between(&before, &after, Removals::Shown),
        round: trace.first_round,
        restarts,
        starts_pods: restarts,
        stops: has_pods(&before) && !has_pods(&after),
        // An earlier run may have changed the object, so that it cannot be tried as it is here.
        plan: (trace
            .live
            .as_ref()
            .is_some_and(|it| it.version == live.version))
        .then(|| Plan::default().into()),
        patched: Some(after),
        ..Change::new(Verb::Patch, trace.when(when), key, Some(live))
    })
}
