//! Operations on the field sets in `managedFields`, which let the host see drift without comparing
//! values.
//!
//! When anyone edits or removes a field that the host applied, the API server takes it out of the
//! host's set. A set is a tree of JSON objects, whose keys are called members here. The member
//! `f:name` is a map key, `k:{…}` is a list item identified by its key fields, `v:…` is a list item
//! identified by its value, and `.` is the node itself. An empty set, `{}`, is a leaf.
//!
//! In this file, `manifest` and `wanted` are what the host applies, and `live` is what the API
//! server has.

use std::hash::{Hash, Hasher};

use serde_json::{Map, Value};

/// Whether `set` still has every field of `manifest`. If not, someone has changed the object. Of
/// the metadata, only labels, annotations and finalizers are checked.
pub fn covers(set: &Value, manifest: &Value, live: &Value) -> bool {
    let mut fields = manifest.as_object().into_iter().flatten();
    fields.all(|(name, value)| match name.as_str() {
        "apiVersion" | "kind" => true,
        "metadata" => ["labels", "annotations", "finalizers"]
            .iter()
            .all(|part| covers_field(&set["f:metadata"], part, &value[part], &live["metadata"])),
        _ => covers_field(set, name, value, live),
    })
}

fn covers_field(set: &Value, name: &str, value: &Value, live: &Value) -> bool {
    match set.get(format!("f:{name}")) {
        Some(set) => covers_value(set, value, &live[name]),
        None if !is_blank(value) => false,
        // The server records no field for a blank value, so only the live content can show an edit. The one edit that
        // counts is a blank map that has been replaced with something other than a map.
        None => is_blank(&live[name]) || !value.is_object() || live[name].is_object(),
    }
}

fn covers_value(set: &Value, value: &Value, live: &Value) -> bool {
    if is_leaf(set) {
        // A leaf is either an atomic value, or a free-form map whose keys have all been taken out
        // of the set. Only the live values can tell the two apart.
        return !value.is_object() || holds(live, value);
    }
    match value {
        Value::Object(map) => map
            .iter()
            .all(|(name, value)| covers_field(set, name, value, live)),
        Value::Array(items) => {
            let members: Vec<_> = list_items(set).collect();
            items.iter().all(|item| {
                members
                    .iter()
                    .any(|(id, set)| id.fits(item, true) && covers_value(set, item, id.find(live)))
            })
        }
        _ => true,
    }
}

/// Whether the value is null, an empty list, or a map of nothing but blank values.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.values().all(is_blank),
        _ => false,
    }
}

/// Whether `live` has every scalar of `wanted`. An absent field counts as `""`, `false` or `0`. The
/// items of lists are not compared, because servers normalise them.
pub fn holds(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Null => true,
        Value::Object(map) => map.iter().all(|(name, wanted)| holds(&live[name], wanted)),
        Value::Array(items) => items.is_empty() || live.is_array(),
        _ => {
            live == wanted
                || (live.is_null() && [Value::from(""), false.into(), 0.into()].contains(wanted))
        }
    }
}

/// Returns the JSON merge patch that turns `old` into `new`.
pub fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return new.clone();
    };
    let changed = new
        .iter()
        .filter(|(key, value)| old.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| {
        (
            key,
            merge_patch(old.get(key).unwrap_or(&Value::Null), value),
        )
    });
    let removed = old.keys().filter(|key| !new.contains_key(*key));
    changed
        .chain(removed.map(|key| (key, Value::Null)))
        .collect()
}

/// Identifies an item of a list, either by its key fields (`k:`) or by its whole value (`v:`).
pub enum ItemId {
    Keys(Map<String, Value>),
    Value(Value),
}

impl ItemId {
    fn parse(name: &str) -> Option<Self> {
        match name.split_at_checked(2)? {
            ("k:", keys) => serde_json::from_str(keys).ok().map(Self::Keys),
            ("v:", value) => serde_json::from_str(value).ok().map(Self::Value),
            _ => None,
        }
    }

    /// The member that stands for this item in a field set.
    pub fn to_member(&self) -> String {
        match self {
            Self::Keys(keys) => format!("k:{}", Value::from(keys.clone())),
            Self::Value(value) => format!("v:{value}"),
        }
    }

    /// The id of another item of the same list.
    pub fn for_item(&self, item: &Value) -> Self {
        match self {
            Self::Keys(keys) => Self::Keys(
                keys.keys()
                    .map(|name| (name.clone(), item[name].clone()))
                    .collect(),
            ),
            Self::Value(_) => Self::Value(item.clone()),
        }
    }

    /// Whether this id identifies `item`, which comes from a live object.
    pub fn is_of(&self, item: &Value) -> bool {
        self.fits(item, false)
    }

    /// The index of this item in a manifest's list. An item there may omit a key field that the
    /// server defaults, so such items are tried if none matches exactly.
    pub fn position_in<'a>(
        &self,
        mut wanted: impl Iterator<Item = &'a Value> + Clone,
    ) -> Option<usize> {
        wanted
            .clone()
            .position(|item| self.fits(item, false))
            .or_else(|| wanted.position(|item| self.fits(item, true)))
    }

    /// Whether this id identifies `item`. With `allow_absent`, the item may omit a key field that
    /// the server could have defaulted. An omitted `protocol` can only mean TCP.
    fn fits(&self, item: &Value, allow_absent: bool) -> bool {
        match self {
            Self::Keys(keys) => {
                let may_be_default = |name: &str, key: &Value| name != "protocol" || key == "TCP";
                keys.iter().all(|(name, key)| {
                    item[name] == *key
                        || (allow_absent && item[name].is_null() && may_be_default(name, key))
                })
            }
            Self::Value(value) => value == item,
        }
    }

    /// This item in a live list, or null if it is not there.
    pub fn find<'a>(&self, list: &'a Value) -> &'a Value {
        items(list)
            .find(|item| self.is_of(item))
            .unwrap_or(&Value::Null)
    }
}

/// Hashes the set and the live values of its fields. List items are hashed in their live order, so
/// reordering them changes the result.
pub fn fingerprint(set: &Value, live: &Value, hasher: &mut impl Hasher) {
    let Some(members) = set.as_object().filter(|members| !members.is_empty()) else {
        // A map at a leaf is not hashed. If it was applied empty, others may add to it. If it is
        // atomic, any edit takes it out of the set, which changes the hash anyway.
        if !live.is_object() {
            live.hash(hasher);
        }
        return;
    };

    for name in members.keys() {
        name.hash(hasher);
    }

    if let Some(items) = live.as_array() {
        let members: Vec<_> = list_items(set).collect();
        for item in items {
            if let Some((_, set)) = members.iter().find(|(id, _)| id.is_of(item)) {
                fingerprint(set, item, hasher);
            }
        }
        return;
    }

    for (name, set) in members {
        if let Some(name) = name.strip_prefix("f:") {
            fingerprint(set, &live[name], hasher);
        }
    }
}

/// The items of a JSON array. Any other value yields nothing.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn members(set: &Value) -> impl Iterator<Item = (&String, &Value)> {
    set.as_object().into_iter().flatten()
}

/// The map keys (`f:`) in the set, each with the set below it.
pub fn named_fields(set: &Value) -> impl Iterator<Item = (&str, &Value)> {
    members(set).filter_map(|(name, set)| Some((name.strip_prefix("f:")?, set)))
}

/// The list items (`k:` and `v:`) in the set, each with the set below it.
pub fn list_items(set: &Value) -> impl Iterator<Item = (ItemId, &Value)> {
    members(set).filter_map(|(name, set)| Some((ItemId::parse(name)?, set)))
}

/// Removes the member at `path`, and everything below it.
pub fn remove(set: &mut Value, path: &[String]) {
    let Some((first, rest)) = path.split_first() else {
        return;
    };
    let Some(members) = set.as_object_mut() else {
        return;
    };
    let Some(below) = members.get_mut(first) else {
        return;
    };

    let was_leaf = is_leaf(below);
    remove(below, rest);
    // A set that has become empty is removed too. It would otherwise look like a leaf, which means
    // owning the whole value.
    if rest.is_empty() || (is_leaf(below) && !was_leaf) {
        members.remove(first);
    }
}

pub fn is_leaf(set: &Value) -> bool {
    members(set).next().is_none()
}

/// Whether the two sets have a leaf in common.
pub fn overlaps(a: &Value, b: &Value) -> bool {
    members(a).any(|(name, a)| {
        name != "."
            && b.get(name)
                .is_some_and(|b| (is_leaf(a) && is_leaf(b)) || overlaps(a, b))
    })
}

/// Adds the fields of `other` to `set`.
pub fn add(set: &mut Value, other: &Value) {
    for (name, other) in members(other) {
        match set.get_mut(name) {
            Some(set) => add(set, other),
            None => set[name] = other.clone(),
        }
    }
}

/// Removes the fields of `other` from `set`. A keyed list item that `other` has is removed whole,
/// including fields that the server defaulted. Otherwise those fields would keep the item alive
/// when a later manifest drops it.
pub fn subtract(set: &mut Value, other: &Value) {
    let Some(map) = set.as_object_mut() else {
        return;
    };
    map.retain(|name, set| {
        let Some(other) = other.get(name) else {
            return true;
        };
        if name.starts_with("k:") {
            return false;
        }
        subtract(set, other);
        members(set).any(|(name, _)| name != ".")
    });
}

/// Removes from `live` the fields of `dropped` that are not in `kept`, as an apply does with the
/// fields that its manager no longer sets and nobody else owns.
pub fn prune(live: &mut Value, dropped: &Value, kept: &Value) {
    // Prunes inside the value at `member`, and returns whether that value stays.
    let prune_and_keep = |value: &mut Value, member: &str| {
        let dropped = &dropped[member];
        let is_dropped_whole = is_leaf(dropped) || member.starts_with("k:");
        if kept[member].is_null() && is_dropped_whole {
            return false;
        }
        prune(value, dropped, &kept[member]);
        let is_emptied = *value == serde_json::json!({}) || *value == serde_json::json!([]);
        !(is_emptied && kept[member].is_null())
    };

    match live {
        Value::Object(fields) => fields.retain(|name, value| {
            let member = format!("f:{name}");
            dropped[&member].is_null() || prune_and_keep(value, &member)
        }),
        Value::Array(list) => list.retain_mut(|item| {
            let is_of_item =
                |member: &&String| ItemId::parse(member).is_some_and(|id| id.is_of(item));
            let member = members(dropped).map(|(member, _)| member).find(is_of_item);
            member.is_none_or(|member| prune_and_keep(item, member))
        }),
        _ => {}
    }
}

/// The entry of an object's managedFields that has what `manager` applied.
pub fn applied_entry<'a>(object: &'a Value, manager: &str) -> Option<&'a Value> {
    items(&object["metadata"]["managedFields"])
        .find(|entry| entry["manager"] == manager && entry["operation"] == "Apply")
}

#[cfg(test)]
mod tests {
    use std::hash::DefaultHasher;

    use serde_json::json;

    use super::*;

    fn service() -> (Value, Value, Value) {
        let set = json!({"f:spec": {"f:selector": {}, "f:ports": {
            r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}, "f:name": {}},
            r#"k:{"port":81,"protocol":"TCP"}"#: {".": {}, "f:port": {}},
        }}});
        let manifest = json!({"kind": "Service", "metadata": {"name": "a"}, "spec": {
            "selector": {"app": "a"}, "externalIPs": [], "ports": [{"port": 80, "name": "http"}, {"port": 81}],
        }});
        let live = json!({"spec": {"selector": {"app": "a"}, "type": "ClusterIP", "ports": [
            {"port": 80, "name": "http", "protocol": "TCP"}, {"port": 81, "protocol": "TCP"},
        ]}});
        (set, manifest, live)
    }

    fn fingerprint_of(set: &Value, live: &Value) -> u64 {
        let mut hasher = DefaultHasher::new();
        fingerprint(set, live, &mut hasher);
        hasher.finish()
    }

    #[test]
    fn defaults_and_empty_lists_are_not_drift() {
        let (set, manifest, live) = service();
        assert!(covers(&set, &manifest, &live));
    }

    #[test]
    fn a_field_that_left_the_set_is_drift() {
        let (mut set, manifest, live) = service();
        set["f:spec"]["f:ports"][r#"k:{"port":80,"protocol":"TCP"}"#] =
            json!({".": {}, "f:port": {}});
        assert!(!covers(&set, &manifest, &live));
    }

    #[test]
    fn a_free_form_map_that_lost_its_only_key_is_drift() {
        let set = json!({"f:spec": {}});
        let manifest = json!({"spec": {"size": 1}});
        assert!(covers(&set, &manifest, &manifest));
        assert!(!covers(&set, &manifest, &json!({"spec": {"size": 2}})));
    }

    #[test]
    fn the_fingerprint_sees_a_reordered_list_and_ignores_the_fields_of_others() {
        let (set, _, mut live) = service();
        let before = fingerprint_of(&set, &live);
        live["spec"]["type"] = "NodePort".into();
        assert_eq!(fingerprint_of(&set, &live), before);
        live["spec"]["ports"].as_array_mut().unwrap().reverse();
        assert_ne!(fingerprint_of(&set, &live), before);
    }

    #[test]
    fn subtracting_leaves_what_only_the_other_writer_set() {
        let ours = json!({"f:data": {"f:a": {}}, "f:list": {"k:{}": {".": {}}}});
        let mut theirs = json!({"f:data": {".": {}, "f:a": {}, "f:b": {}}, "f:list": {".": {}, "k:{}": {"f:x": {}}}});
        assert!(overlaps(&ours, &theirs));
        subtract(&mut theirs, &ours);
        assert_eq!(theirs, json!({"f:data": {".": {}, "f:b": {}}}));
        assert!(!overlaps(&ours, &theirs));
    }

    #[test]
    fn pruning_removes_only_what_nobody_keeps() {
        let mut live = json!({"a": {"b": 1, "c": 2}, "gone": {"d": 1}, "theirs": 1, "ports": [{"port": 1, "name": "x"}, {"port": 2}]});
        let ports = json!({r#"k:{"port":1}"#: {"f:port": {}, "f:name": {}}, r#"k:{"port":2}"#: {"f:port": {}}});
        let dropped = json!({"f:a": {"f:b": {}, "f:c": {}}, "f:gone": {".": {}, "f:d": {}}, "f:ports": ports});
        let kept = json!({"f:a": {"f:b": {}}, "f:ports": {r#"k:{"port":1}"#: {"f:port": {}}}});
        prune(&mut live, &dropped, &kept);
        assert_eq!(
            live,
            json!({"a": {"b": 1}, "theirs": 1, "ports": [{"port": 1}]})
        );
    }
}
