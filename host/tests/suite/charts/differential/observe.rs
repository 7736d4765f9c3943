//! Reduces what happened on one side in one action to an account that can be compared with the other side's.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use super::{chart::Kind, templates::SIDE_LABEL};
use crate::support::*;

/// What stands for the release's namespace in names and fields.
pub const SIDE: &str = "NS";
/// The field that has `helm.sh/resource-policy`.
pub const KEEP: &str = "/metadata/annotations/helm.sh/resource-policy";

/// Names an object in the same way on both sides.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Key {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn of(kind: Kind, object: &Value) -> Self {
        let metadata = &object["metadata"];
        let side = text(&metadata["labels"][SIDE_LABEL]);
        let field = |name: &str| metadata[name].as_str().unwrap_or("").replace(side, SIDE);
        Self {
            kind,
            namespace: field("namespace"),
            name: field("name"),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = format!("{}/{}", self.namespace, self.name);
        write!(f, "{:?} {}", self.kind, name.trim_start_matches('/'))
    }
}

/// An object's values by their paths.
pub type Fields = BTreeMap<String, String>;

/// One state of an object.
#[derive(Debug)]
pub struct Object {
    pub uid: String,
    /// The UID of its owner.
    pub owner: Option<String>,
    /// For a hook, its delete policies.
    pub hook: Option<String>,
    pub is_terminating: bool,
    /// For a Job or a Pod: `running`, `succeeded` or `failed`.
    pub progress: Option<&'static str>,
    /// Everything but the status, and the marks of Helm, Oarlock and Kubernetes.
    pub fields: Fields,
}

impl Object {
    pub fn of(kind: Kind, object: &Value) -> Self {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let mut fields = Fields::new();
        let side = text(&metadata["labels"][SIDE_LABEL]);
        flatten(object, "", side, &mut fields);

        let progress = match () {
            _ if status["succeeded"] == 1 || status["phase"] == "Succeeded" => "succeeded",
            _ if status["failed"] == 1 || status["phase"] == "Failed" => "failed",
            _ => "running",
        };
        let annotation = |name: &str| metadata["annotations"][name].as_str();
        let policies = annotation("helm.sh/hook-delete-policy").unwrap_or_default();
        let owner = metadata["ownerReferences"][0]["uid"].as_str();
        Self {
            uid: uid(object),
            owner: owner.map(Into::into),
            hook: annotation("helm.sh/hook").map(|_| policies.into()),
            is_terminating: metadata["deletionTimestamp"].is_string(),
            progress: kind.runs().then_some(progress),
            fields,
        }
    }

    /// The fields that are equal on both sides if the objects are.
    fn stable_fields(&self) -> Fields {
        let mut fields = self.fields.clone();
        fields.retain(|path, _| !is_random(path));
        fields
    }

    /// Like [`Self::stable_fields`], without what `lookup` has found, which Oarlock may write at any time.
    fn state(&self) -> Fields {
        let mut fields = self.stable_fields();
        fields.retain(|path, _| !path.ends_with("/found"));
        fields
    }
}

/// Whether a field is random, so that only its changes can be compared.
pub fn is_random(path: &str) -> bool {
    let names = ["/password", "/checksum", "/rollme"];
    names.iter().any(|name| path.ends_with(name))
}

fn flatten(value: &Value, path: &str, side: &str, fields: &mut Fields) {
    let mut add = |key: &str, inner: &Value| {
        let is_compared = match path {
            "" => key != "status",
            "/metadata" => key == "annotations",
            "/metadata/annotations" => key.starts_with("test.") || key.ends_with("resource-policy"),
            // These name a run of a hook, or a Job's UID.
            _ => !(key == "env" || key.ends_with("/run") || key.ends_with("controller-uid")),
        };
        if is_compared {
            flatten(inner, &format!("{path}/{key}"), side, fields);
        }
    };
    match value {
        Value::Object(map) => map.iter().for_each(|(key, inner)| add(key, inner)),
        Value::Array(list) => (0..)
            .zip(list)
            .for_each(|(at, it)| add(&format!("{at}"), it)),
        _ => {
            fields.insert(path.into(), value.to_string().replace(side, SIDE));
        }
    }
}

/// The objects of one side.
pub type Objects = BTreeMap<Key, Arc<Object>>;

/// One write or deletion.
#[derive(Clone)]
pub struct Change {
    pub key: Key,
    /// It is `None` once the object is being deleted.
    pub object: Option<Arc<Object>>,
}

impl Change {
    fn apply_to(&self, objects: &mut Objects) {
        match &self.object {
            Some(object) => {
                objects.insert(self.key.clone(), object.clone());
            }
            None => objects.retain(|key, _| {
                let is_inside = self.key.kind == Kind::Namespace && key.namespace == self.key.name;
                *key != self.key && !is_inside
            }),
        }
    }
}

/// Everything that happened to the objects of one side in one action.
pub struct Record {
    pub before: Objects,
    pub changes: Vec<Change>,
}

impl Record {
    pub fn after(&self) -> Objects {
        let mut objects = self.before.clone();
        self.changes.iter().for_each(|it| it.apply_to(&mut objects));
        objects
    }

    /// Whether the object existed before the action, and has the same UID after it.
    pub fn keeps(&self, key: &Key) -> bool {
        let uid = |objects: &Objects| objects.get(key).map(|it| it.uid.clone());
        uid(&self.before).is_some() && uid(&self.before) == uid(&self.after())
    }

    /// What became of each object that existed before the action or after it.
    pub fn fates(&self) -> BTreeMap<Key, Fate> {
        let after = self.after();
        let fate = |key: &Key| {
            let (old, new) = (self.before.get(key), after.get(key));
            let identity = match (old, new) {
                (None, _) => Identity::Created,
                (_, None) => Identity::Deleted,
                (Some(old), Some(new)) if old.uid == new.uid => Identity::Kept,
                _ => Identity::Replaced,
            };
            let fate = Fate {
                identity,
                hook: new.or(old).and_then(|it| it.hook.clone()),
                fields: new.map(|it| it.stable_fields()).unwrap_or_default(),
                edits: new.map(|_| self.edits(key)).unwrap_or_default(),
            };
            (key.clone(), fate)
        };
        self.before.keys().chain(after.keys()).map(fate).collect()
    }

    fn edits(&self, key: &Key) -> Vec<BTreeSet<String>> {
        let changes = self.changes.iter().filter(|it| it.key == *key);
        let states = changes.filter_map(|it| it.object.as_ref());
        let states: Vec<_> = self.before.get(key).into_iter().chain(states).collect();
        let edit = |pair: &[&Arc<Object>]| {
            let (old, new) = (&pair[0].fields, &pair[1].fields);
            let paths = old.keys().chain(new.keys());
            let changed = paths.filter(|path| old.get(*path) != new.get(*path));
            changed.cloned().collect()
        };
        states.windows(2).map(edit).collect()
    }

    /// The moments of the action, as if the `ignored` objects did not exist.
    pub fn moments(&self, ignored: &BTreeSet<Key>) -> Vec<Moment> {
        let mut objects = self.before.clone();
        let mut moments: Vec<Moment> = Vec::new();
        // The last hook to be deleted, while nothing else has happened since.
        let mut just_deleted: Option<(&Key, Arc<Object>)> = None;
        for change in &self.changes {
            let key = &change.key;
            let old = objects.get(key).cloned();
            let count_compared = |objects: &Objects| {
                let others = objects.iter().filter(|(_, it)| it.hook.is_none());
                others.filter(|(key, _)| !ignored.contains(key)).count()
            };
            let compared_before = count_compared(&objects);
            change.apply_to(&mut objects);
            // An ignored Namespace may take objects with it that are not ignored.
            let is_ignored = ignored.contains(key) && count_compared(&objects) == compared_before;
            let state = |object: &Option<Arc<Object>>| object.as_ref().map(|it| it.state());
            let Some(object) = change.object.as_ref().or(old.as_ref()) else {
                continue;
            };
            let is_changed = state(&old) != state(&change.object);
            let is_hook = object.hook.is_some();
            if is_ignored || !is_changed {
                continue;
            }

            let deleted = just_deleted.take();
            if is_hook && change.object.is_none() {
                just_deleted = Some((key, object.clone()));
            } else if is_hook {
                // Whether such a hook is written in place or made again shows in its fate.
                let is_repeat = deleted.is_some_and(|(deleted_key, deleted)| {
                    deleted_key == key && deleted.state() == object.state()
                });
                if !(is_repeat && super::allowed::is_updated_in_place(key.kind)) {
                    moments.push(Moment::at(Some(key), &objects, ignored));
                }
            } else if moments.last().is_none_or(|last| last.hook.is_some()) {
                moments.push(Moment::at(None, &objects, ignored));
            }
        }
        moments
    }
}

/// What became of an object's UID.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Identity {
    Created,
    Kept,
    Replaced,
    Deleted,
}

/// What became of an object in one action.
#[derive(Debug)]
pub struct Fate {
    pub identity: Identity,
    /// For a hook, its delete policies.
    pub hook: Option<String>,
    /// The fields at the end, other than the random ones.
    pub fields: Fields,
    /// For each write, the paths that it changed.
    pub edits: Vec<BTreeSet<String>>,
}

/// The moment at which a hook is written, or at which the other objects begin to change.
pub struct Moment {
    pub hook: Option<Key>,
    /// What exists at that moment. The other objects change in no fixed order, so their moment has only the hooks.
    pub objects: BTreeMap<Key, Fields>,
}

impl Moment {
    fn at(hook: Option<&Key>, objects: &Objects, ignored: &BTreeSet<Key>) -> Self {
        let state = |(key, object): (&Key, &Arc<Object>)| {
            let mut fields = object.state();
            if let Some(progress) = object.progress.filter(|_| object.hook.is_some()) {
                fields.insert("progress".into(), progress.into());
            }
            let is_seen = !ignored.contains(key) && (hook.is_some() || object.hook.is_some());
            is_seen.then(|| (key.clone(), fields))
        };
        Self {
            hook: hook.cloned(),
            objects: objects.iter().filter_map(state).collect(),
        }
    }

    pub fn name(&self) -> String {
        (self.hook.as_ref()).map_or("the objects".into(), Key::to_string)
    }
}

/// All that is compared of one side in one action.
pub struct Account {
    pub moments: Vec<Moment>,
    pub fates: BTreeMap<Key, Fate>,
}
