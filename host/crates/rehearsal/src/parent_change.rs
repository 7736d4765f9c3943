//! Says what all the writes of a play come to for the parent itself.

use oarlock_core::{
    children::{ParentEdit, Plan, status::HOST_CONDITIONS},
    model::{Grant, Object, fields::items, marks},
};
use serde_json::{Map, Value, json};

use crate::{
    change::{Change, Verb, When},
    field::{Field, Removals},
    play::{Run, Trace},
};

/// The parts of a parent that can change, each in the form in which it is compared and shown.
#[derive(PartialEq)]
struct Parts {
    /// The labels, the annotations and the finalizers.
    metadata: Value,
    status: Value,
    marks: Value,
}

/// Whether the writes change more than what the host itself reports on the parent.
pub fn is_changed(trace: &Trace, grant: &Grant) -> bool {
    let Some((before, after)) = trace.before.as_ref().zip(trace.after.as_ref()) else {
        return true;
    };
    trace.was_deleted || parts_of(before, grant) != parts_of(after, grant)
}

/// What the candidate's `trace` does to the parent, and the current revision does not do in its own play. `plan` is the
/// candidate's last.
pub fn changes(
    trace: &Trace,
    plan: &Plan,
    when: When,
    current: Option<&Run>,
    grant: &Grant,
) -> Vec<Change> {
    let Some(before) = &trace.before else {
        return Vec::new();
    };
    let pending = current.and_then(|it| it.traces.get(&before.key));
    let change = |verb, plan: Option<Plan>| Change {
        plan: plan.map(Box::new),
        ..Change::new(verb, when, &before.key, Some(before))
    };
    if trace.was_deleted {
        let plan = Plan {
            delete_parent: true,
            ..Plan::default()
        };
        let is_new = !pending.is_some_and(|it| it.was_deleted);
        return Vec::from_iter(is_new.then(|| change(Verb::Delete, Some(plan))));
    }
    let Some(after) = trace.after.as_ref().filter(|_| is_changed(trace, grant)) else {
        return Vec::new();
    };

    let today = pending.and_then(|it| it.after.as_ref()).unwrap_or(before);
    let [old, today, new] = [before, today, after].map(|it| parts_of(it, grant));
    // A field counts if the candidate writes it, and leaves it otherwise than the current revision would.
    let changed = |part: fn(&Parts) -> &Value| {
        let written = Field::all_between(part(&old), part(&new), Removals::Shown);
        let mut fields = Field::all_between(part(&today), part(&new), Removals::Shown);
        fields.retain(|field| written.iter().any(|it| it.overlaps(&field.path)));
        Some(fields).filter(|it| !it.is_empty())
    };
    let edit = changed(|it| &it.metadata).map(|fields| Change {
        fields,
        ..change(Verb::Edit, Some(edit_between(&old.metadata, &new.metadata)))
    });
    let status = changed(|it| &it.status).map(|fields| {
        let plan = Plan {
            plugin_status: plan.plugin_status.clone(),
            ..Plan::default()
        };
        Change {
            fields,
            ..change(Verb::Status, Some(plan))
        }
    });
    // The values of a parent's marks are hashes, so no field is shown.
    let mark = changed(|it| &it.marks).map(|_| change(Verb::Mark, None));
    [edit, status, mark].into_iter().flatten().collect()
}

fn parts_of(parent: &Object, grant: &Grant) -> Parts {
    let mut object = parent.value();
    let mut entries = |name: &str| match object["metadata"][name].take() {
        Value::Object(entries) => entries,
        _ => Map::new(),
    };
    let labels = entries("labels");
    let (own_marks, annotations): (Map<_, _>, Map<_, _>) = entries("annotations")
        .into_iter()
        .partition(|(name, _)| marks::is_reserved(name));
    let metadata =
        json!({"labels": labels, "annotations": annotations, "finalizers": parent.finalizers});

    // Conditions are compared by their type, and without their times.
    let mut status = object["status"].as_object().cloned().unwrap_or_default();
    let mut conditions = Map::new();
    for condition in items(&object["status"]["conditions"]) {
        let name = condition["type"].as_str().unwrap_or_default();
        if grant.decorates() || !HOST_CONDITIONS.contains(&name) {
            let text = |field: &str| condition[field].as_str().unwrap_or_default();
            let words = json!({"status": text("status"), "reason": text("reason"), "message": text("message")});
            conditions.insert(name.into(), words);
        }
    }
    status.insert("conditions".into(), conditions.into());
    status.remove("observedGeneration");
    Parts {
        metadata: json!({"metadata": metadata}),
        status: json!({"status": status}),
        marks: own_marks.into(),
    }
}

/// The plan that makes the one [`Parts::metadata`] into the other.
fn edit_between(old: &Value, new: &Value) -> Plan {
    let [old, new] = [old, new].map(|it| &it["metadata"]);
    let changed = |part: &'static str| {
        let entries = new[part].as_object().into_iter().flatten();
        let entries = entries.filter(move |(name, value)| old[part][name] != **value);
        entries.map(|(name, value)| (name.clone(), value.as_str().unwrap_or_default().to_owned()))
    };
    let [had, has] = [old, new].map(|it| items(&it["finalizers"]).count());
    Plan {
        add_finalizer: has > had,
        edit: ParentEdit {
            labels: changed("labels").collect(),
            annotations: changed("annotations")
                .map(|(name, value)| (name, Some(value)))
                .collect(),
            remove_finalizer: has < had,
        },
        ..Plan::default()
    }
}
