//! Leaves to others what is theirs in a child: the fields that the grant ignores, an autoscaler's count, and
//! what a platform appends to a list.
//!
//! `applied` is the managedFields set that the host owns at that place in the object; see
//! [`crate::model::fields`].

use serde_json::Value;

use super::{Step, manifest::NOT_BODY};
use crate::model::{GroupKind, fields, fields::items, marks};

/// The fields in which the host always reverts an appended item, since that item would change what runs or who can
/// reach it.
const ENFORCED_FIELDS: [&str; 7] = [
    "args",
    "command",
    "envFrom",
    "externalIPs",
    "loadBalancerSourceRanges",
    "securityContext",
    "subjects",
];

/// Finds the item `wanted[index]` in the `live` list. Returns the host's field set for that item, and then the live
/// item. In a list without keys, the set is null and the live item is the one at the same index.
fn counterpart<'a>(
    applied: &'a Value,
    wanted: &[Value],
    index: usize,
    live: &'a Value,
) -> (&'a Value, &'a Value) {
    let mut keyed = fields::list_items(applied);
    match keyed.find(|(id, _)| id.position_in(wanted.iter()) == Some(index)) {
        Some((id, applied)) => (applied, id.find(live)),
        None => (&Value::Null, &live[index]),
    }
}

/// Makes `wanted` leave the fields at a JSON Pointer as they are in `live`. `*` is any key or index.
pub(super) fn ignore(pointer: &str, applied: &Value, wanted: &mut Value, live: &Value) {
    let segments = pointer.split('/').skip(1);
    let path: Vec<_> = segments
        .map(|it| it.replace("~1", "/").replace("~0", "~"))
        .collect();
    let part = |name: &str| ["labels", "annotations"].contains(&name);
    match &path[..] {
        // Of the metadata, only labels and annotations can be ignored, and never the host's own marks. The rest says
        // whose child the object is.
        [metadata, field, rest @ ..] if metadata == "metadata" && part(field) => {
            let pattern = rest.first().map_or("*", String::as_str);
            let applied = &applied["f:metadata"][format!("f:{field}")];
            let Some(entries) = wanted["metadata"].get_mut(field) else {
                return;
            };
            let keys = entries.as_object().into_iter().flat_map(|it| it.keys());
            let keys: Vec<_> = keys
                .filter(|key| !marks::is_reserved(key) && (pattern == "*" || pattern == *key))
                .cloned()
                .collect();
            for key in keys {
                ignore_path(&[key], applied, entries, &live["metadata"][field]);
            }
        }
        [first, rest @ ..] => {
            let names = wanted.as_object().into_iter().flat_map(|it| it.keys());
            let names: Vec<_> = names
                .filter(|name| {
                    !NOT_BODY.contains(&name.as_str()) && (first == "*" || first == *name)
                })
                .cloned()
                .collect();
            for name in names {
                ignore_path(&[&[name], rest].concat(), applied, wanted, live);
            }
        }
        [] => {}
    }
}

fn ignore_path(path: &[String], applied: &Value, wanted: &mut Value, live: &Value) {
    let Some((segment, rest)) = path.split_first() else {
        *wanted = live.clone();
        return;
    };
    let matches = |name: &str| segment == "*" || segment == name;
    match wanted {
        Value::Array(list) => {
            for index in (0..list.len()).filter(|index| matches(&index.to_string())) {
                let (applied, live) = counterpart(applied, list, index, live);
                if !live.is_null() {
                    ignore_path(rest, applied, &mut list[index], live);
                }
            }
        }
        Value::Object(map) if rest.is_empty() => {
            // An ignored field is sent with its live value if the host owns it, or if the map may be atomic, since an
            // apply replaces an atomic map whole. Any other ignored field is left out.
            let may_be_atomic = fields::is_leaf(applied);
            let is_sent = |name: &str| may_be_atomic || !applied[format!("f:{name}")].is_null();
            map.retain(|name, _| !matches(name));
            let kept = live
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(name, _)| matches(name) && is_sent(name));
            map.extend(kept.map(|(name, value)| (name.clone(), value.clone())));
        }
        Value::Object(map) => {
            for (name, wanted) in map.iter_mut().filter(|(name, _)| matches(name)) {
                ignore_path(rest, &applied[format!("f:{name}")], wanted, &live[name]);
            }
        }
        _ => {}
    }
}

/// Whether what others append to the lists of this kind is always removed, since it would grant access.
pub(super) fn enforces_lists(kind: &GroupKind) -> bool {
    *kind.group == *"rbac.authorization.k8s.io" || kind.kind.ends_with("Policy")
}

/// Puts into `wanted` each atomic list to which someone has only appended. The host then shares the list, so it
/// still sees any other change to it.
pub(super) fn keep_appended(applied: &Value, wanted: &mut Value, live: &Value) {
    match wanted {
        Value::Object(map) => {
            let unenforced = map
                .iter_mut()
                .filter(|(name, _)| !ENFORCED_FIELDS.contains(&name.as_str()));
            for (name, wanted) in unenforced {
                let (applied, live) = (&applied[format!("f:{name}")], &live[name]);
                // A selector is atomic too, and platforms append to it to keep webhooks out of their namespaces.
                if applied.is_null()
                    && name.ends_with("Selector")
                    && wanted.is_object()
                    && wanted.get("matchExpressions").is_none()
                    && live["matchExpressions"].is_array()
                {
                    wanted["matchExpressions"] = live["matchExpressions"].clone();
                }
                keep_appended(applied, wanted, live);
            }
        }
        Value::Array(list) if applied.is_null() => {
            let is_longer = items(live).count() > list.len();
            if is_longer
                && !list.is_empty()
                && list
                    .iter()
                    .zip(items(live))
                    .all(|(wanted, live)| is_within(wanted, live))
            {
                *wanted = live.clone();
            }
        }
        Value::Array(list) => {
            for (id, applied) in fields::list_items(applied) {
                if let Some(index) = id.position_in(list.iter()) {
                    keep_appended(applied, &mut list[index], id.find(live));
                }
            }
        }
        _ => {}
    }
}

/// Whether `live` is `wanted`, but for fields that the API server may have defaulted or omitted.
fn is_within(wanted: &Value, live: &Value) -> bool {
    match wanted {
        Value::Object(map) => map
            .iter()
            .all(|(name, wanted)| is_within(wanted, &live[name])),
        Value::Array(list) => {
            items(live).count() == list.len()
                && list
                    .iter()
                    .zip(items(live))
                    .all(|(wanted, live)| is_within(wanted, live))
        }
        _ => fields::holds(live, wanted),
    }
}

/// If the object is an autoscaler, returns the kind and name of the workload that it scales, and whether it can scale
/// up from 0, which only KEDA's can. `object` is called only for an autoscaler, since it makes a copy.
pub(super) fn scale_target(
    kind: &GroupKind,
    object: impl FnOnce() -> Value,
) -> Option<(String, String, bool)> {
    let is_keda = kind.is("keda.sh", "ScaledObject");
    if !is_keda && !kind.is("autoscaling", "HorizontalPodAutoscaler") {
        return None;
    }
    let object = object();
    let target = &object["spec"]["scaleTargetRef"];
    let kind = target["kind"].as_str().unwrap_or("Deployment");
    Some((kind.into(), target["name"].as_str()?.into(), is_keda))
}

impl Step {
    /// The manifest, with the live value of each field that is left to others.
    pub fn manifest_in_effect(&self) -> Option<Value> {
        let mut manifest = self.manifest.clone()?;
        if let Some(object) = self
            .existing
            .as_ref()
            .filter(|_| !self.ignored.is_empty() && !self.creates())
        {
            let live = object.value();
            for pointer in &self.ignored {
                ignore(pointer, &Value::Null, &mut manifest, &live);
            }
        }
        Some(manifest)
    }
    /// The JSON Pointers of the fields that a repair of this child puts back, with `*` for each index.
    pub fn edited_fields(&self) -> Vec<String> {
        let mut found = Vec::new();
        if let Some(object) = &self.existing
            && let Some(mut payload) = self.payload(Some(object), false)
        {
            if let Some(metadata) = payload["metadata"].as_object_mut() {
                metadata.retain(|name, _| ["labels", "annotations"].contains(&name.as_str()));
            }
            payload["apiVersion"].take();
            collect_differences(
                "",
                &object.applied_fields(),
                &payload,
                &object.value(),
                &mut found,
            );
        }
        found
    }
}

/// Adds to `found` the JSON Pointer of each field at or below `pointer` in which `live` differs from `wanted`.
fn collect_differences(
    pointer: &str,
    applied: &Value,
    wanted: &Value,
    live: &Value,
    found: &mut Vec<String>,
) {
    match wanted {
        Value::Object(map) if live.is_object() => {
            for (name, wanted) in map.iter().filter(|(name, _)| !marks::is_reserved(name)) {
                let below = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
                collect_differences(
                    &below,
                    &applied[format!("f:{name}")],
                    wanted,
                    &live[name],
                    found,
                );
            }
        }
        Value::Array(list) if !fields::is_leaf(applied) || items(live).count() == list.len() => {
            for (index, wanted) in list.iter().enumerate() {
                let (applied, live) = counterpart(applied, list, index, live);
                collect_differences(&format!("{pointer}/*"), applied, wanted, live, found);
            }
        }
        _ if is_within(wanted, live) || found.iter().any(|it| it == pointer) => {}
        _ => found.push(pointer.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_ignored_field_is_sent_as_it_is_or_left_out() {
        let applied = json!({"f:hooks": {
            r#"k:{"name":"a"}"#: {"f:name": {}, "f:mode": {}},
            r#"k:{"name":"b"}"#: {"f:name": {}},
        }, "f:atomic": {}});
        let live = json!({"hooks": [{"name": "b", "mode": "theirs"}, {"name": "a", "mode": "old"}], "atomic": [{"mode": "theirs"}]});
        let mut wanted = json!({"hooks": [{"name": "a", "mode": "new"}, {"name": "b", "mode": "new"}, {"name": "c", "mode": "new"}], "atomic": [{"mode": "new", "size": 1}]});
        ignore("/*/*/mode", &applied, &mut wanted, &live);
        let expected = json!({"hooks": [{"name": "a", "mode": "old"}, {"name": "b"}, {"name": "c", "mode": "new"}], "atomic": [{"mode": "theirs", "size": 1}]});
        assert_eq!(wanted, expected);
    }

    #[test]
    fn no_pointer_ignores_a_childs_identity_or_marks() {
        let manifest = json!({"kind": "A", "metadata": {"name": "a", "labels": {marks::CONTROLLER: "c", "x": "1"}}});
        let mut wanted = manifest.clone();
        for pointer in [
            "",
            "/",
            "/*",
            "/kind",
            "/metadata",
            "/metadata/*",
            "/metadata/name",
        ] {
            ignore(pointer, &Value::Null, &mut wanted, &json!({}));
        }
        assert_eq!(wanted, manifest);
        ignore("/metadata/labels", &Value::Null, &mut wanted, &json!({}));
        assert_eq!(
            wanted["metadata"]["labels"],
            json!({marks::CONTROLLER: "c"})
        );
    }

    #[test]
    fn only_a_list_that_starts_with_the_plugins_items_is_kept() {
        let mut wanted = json!({"appended": [{"a": 1}], "edited": [1, 2], "prepended": [1], "args": ["x"], "emptied": []});
        let live = json!({"appended": [{"a": 1, "default": 1}, {"a": 2}], "edited": [1, 3, 4], "prepended": [0, 1], "args": ["x", "y"], "emptied": [1]});
        let mut expected = wanted.clone();
        expected["appended"] = live["appended"].clone();
        keep_appended(&Value::Null, &mut wanted, &live);
        assert_eq!(wanted, expected);
    }
}
