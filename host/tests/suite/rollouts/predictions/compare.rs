//! Compares what `diff -o json` has predicted with the audit log and the outside API's requests, and with the objects before and after.

use std::collections::{BTreeMap, BTreeSet};

use super::generate::KINDS;
use crate::support::*;

/// For each object, as `Kind shop/name`: all that happens to it.
type Events = BTreeMap<String, BTreeSet<&'static str>>;

/// The parents and the other objects, each by the name that `diff` gives it, and the outside API's documents.
pub struct Snapshot(BTreeMap<String, Value>, BTreeMap<String, Value>);

impl Snapshot {
    pub fn take(world: &World, api: &OutsideApi) -> Self {
        let of_kind = |kind: &'static str| {
            let objects = world.list(kind, "shop").into_iter();
            objects.map(move |it| (format!("{kind} {}", Client::name_of(&it)), it))
        };
        Self(
            KINDS
                .into_iter()
                .chain(["Widget"])
                .flat_map(of_kind)
                .collect(),
            api.documents(),
        )
    }

    /// The children whose owner is gone. This cluster has no garbage collector to delete them.
    fn garbage(&self) -> impl Iterator<Item = &String> {
        let is_garbage = |object: &Value| {
            let owner = object["metadata"]["ownerReferences"][0]["name"].as_str();
            owner.is_some_and(|name| !self.0.contains_key(&format!("Widget shop/{name}")))
        };
        self.0
            .iter()
            .filter(move |(_, it)| is_garbage(it))
            .map(|(name, _)| name)
    }

    pub fn collect_garbage(&self, world: &World) {
        for (kind, name) in self.garbage().filter_map(|it| it.split_once(' ')) {
            world.delete(kind, name);
        }
    }
}

/// Says where the prediction is wrong.
pub fn differences(
    predicted: &Value,
    (writes, requests): (&[Entry], &[Received]),
    before: &Snapshot,
    after: &Snapshot,
    decorates: bool,
) -> Vec<String> {
    let mut wanted = predicted_events(predicted, before);
    let mut found = real_events(writes, before, after);
    found.extend(external_events(requests, before));
    let mut differences = Vec::new();

    // A parent that fails is left with only some of its writes. Of those it is checked that it does fail.
    let groups = predicted["groups"].as_array().unwrap().iter();
    let failures = groups.filter(|it| it["action"] == "fail" || it["action"] == "block");
    let failures = failures.filter(|it| it["when"] == "rollout");
    let failing: BTreeSet<_> = failures
        .flat_map(|it| it["names"].as_array().unwrap())
        .map(text)
        .collect();
    for (name, parent) in after
        .0
        .iter()
        .filter(|(name, _)| name.starts_with("Widget"))
    {
        if !decorates
            && (condition(parent, "Stalled")["status"] == "True") != failing.contains(&**name)
        {
            differences.push(format!(
                "{name}: the failing are predicted to be {failing:?}, and it has {}",
                parent["status"]
            ));
        }
    }
    let is_judged = |name: &String| {
        let name = name.rsplit('/').next().and_then(|it| it.split('-').next());
        let name = name.unwrap_or_default();
        !failing.contains(&*format!("Widget shop/{name}"))
    };
    let refused = writes
        .iter()
        .filter(|it| it.code == 422 && !it.resource.ends_with("/status"));
    differences.extend(
        refused
            .filter(|it| is_judged(&it.name))
            .map(|it| format!("{} was refused", it.name)),
    );

    let names: BTreeSet<_> = wanted
        .keys()
        .chain(found.keys())
        .filter(|it| is_judged(it))
        .cloned()
        .collect();
    for name in names {
        let [wanted, found] =
            [&mut wanted, &mut found].map(|it| it.remove(&name).unwrap_or_default());
        if wanted != found {
            differences.push(format!("{name}: predicted {wanted:?}, and found {found:?}"));
        }
    }
    differences
}

fn predicted_events(predicted: &Value, before: &Snapshot) -> Events {
    let mut events = Events::new();
    // A change that waits is never made here, since nothing ends the wait. Nor does the time of a requeue come.
    let groups = predicted["groups"].as_array().unwrap().iter();
    for group in groups.filter(|it| it["when"] == "rollout") {
        for name in group["objects"].as_array().into_iter().flatten().map(text) {
            let has_fields = group["fields"] != json!([]);
            let is_unretained = text(&group["example"]).ends_with("is no longer retained");
            let is_record = name.starts_with("External") || name.starts_with("Patch");
            let happening: &[&str] = match text(&group["action"]) {
                // These change only the host's record.
                "mark" if is_record => &[],
                "delete" if is_record && is_unretained => &[],
                "adopt" if is_record && !has_fields => &[],
                "delete" if is_unretained => &["write"],
                "delete" => &["delete"],
                // A Job that has succeeded makes way for its next run.
                "create" if before.0.contains_key(name) => &["delete", "create"],
                "create" => &["create"],
                "recreate" => &["delete", "create"],
                "adopt" if !has_fields => &["write"],
                "adopt" | "update" | "edit" | "patch" => &["write", "new content"],
                "mark" => &["write"],
                "status" => &["new status"],
                _ => &[],
            };
            let events = events.entry(name.into()).or_default();
            events.extend(happening);
            events.extend(
                (group["restarts"] == true && name.starts_with("Deployment")).then_some("restart"),
            );
        }
    }
    events
}

fn real_events(writes: &[Entry], before: &Snapshot, after: &Snapshot) -> Events {
    let mut events = Events::new();
    for write in writes.iter().filter(|it| it.code < 300) {
        let is_its_kind = |kind: &&str| write.resource == format!("{}s", kind.to_lowercase());
        if let Some(kind) = KINDS.into_iter().chain(["Widget"]).find(is_its_kind) {
            let event = match write.code {
                _ if write.verb == "delete" => "delete",
                201 => "create",
                _ => "write",
            };
            events
                .entry(format!("{kind} {}", write.name))
                .or_default()
                .insert(event);
        }
    }
    for name in after.garbage() {
        events.entry(name.clone()).or_default().insert("delete");
    }
    // What else is written to an object that is created or deleted is a part of that.
    for events in events.values_mut().filter(|it| it.len() > 1) {
        events.remove("write");
    }

    for (name, (old, new)) in before
        .0
        .iter()
        .filter_map(|(name, old)| Some((name, (old, after.0.get(name)?))))
    {
        let events = events.entry(name.clone()).or_default();
        let is_parent = name.starts_with("Widget");
        let is_replaced = uid(old) != uid(new);
        let has_new_pods = is_replaced || old["spec"]["template"] != new["spec"]["template"];
        events.extend(
            (!is_replaced && content(old, is_parent) != content(new, is_parent))
                .then_some("new content"),
        );
        events.extend((name.starts_with("Deployment") && has_new_pods).then_some("restart"));
        events.extend((is_parent && status(old) != status(new)).then_some("new status"));
    }
    events
}

/// What the writes at the outside API have done to each external.
fn external_events(requests: &[Received], before: &Snapshot) -> Events {
    let mut events = Events::new();
    for request in requests {
        let old = before.1.get(&request.path);
        let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
        let path = match old.unwrap_or(&body)["name"].as_str() {
            Some(name) => &format!("/lists/shop/all/{name}"),
            None => &request.path,
        };
        let happening: &[&str] = match old {
            _ if request.method == "DELETE" => &["delete"],
            None => &["create"],
            Some(old) if old["size"] == body["size"] => &["write"],
            Some(_) => &["write", "new content"],
        };
        let events = events.entry(format!("External api:{path}")).or_default();
        events.extend(happening);
    }
    events
}

/// The object without its status and the host's marks. A parent's spec is left out too, since it only gains defaults.
fn content(object: &Value, is_parent: bool) -> Value {
    let own = |part: &str| {
        let mut entries = object["metadata"][part]
            .as_object()
            .cloned()
            .unwrap_or_default();
        entries.retain(|name, _| !name.contains("oarlock.dev/"));
        entries
    };
    let body = (!is_parent).then(|| json!([object["data"], object["spec"]]));
    let finalizers = is_parent.then(|| &object["metadata"]["finalizers"]);
    json!([own("labels"), own("annotations"), finalizers, body])
}

/// What the plugin has set in a parent's status.
fn status(parent: &Value) -> Value {
    json!([
        parent["status"]["word"],
        condition(parent, "Checked")["status"]
    ])
}
