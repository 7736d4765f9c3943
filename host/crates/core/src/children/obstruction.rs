//! Finds the fields of a live object that make an apply invalid when they are merged with the
//! host's own.
//!
//! An apply only adds and changes fields. So it cannot undo an edit that replaced one of the
//! plugin's fields with another, such as a port with a different port of the same name. Nor can it
//! remove a default that new content contradicts. [`Merge`] computes the object that the apply
//! would produce without some of those fields, so that a dry run can show whether that is valid.

use serde_json::{Map, Value, json};

use super::manifest::NOT_BODY;
use crate::model::{
    fields,
    fields::{ItemId, items},
};

/// A field or a list item of the live object that the manifest does not have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Foreign {
    /// The path as the API server writes it in an error, such as `spec.ports[1]`.
    pub path: String,
    /// The same path as keys of a managedFields set, such as `f:spec`.
    members: Vec<String>,
    /// The field manager that owns it, or `None` if the API server has defaulted it.
    pub manager: Option<String>,
}

/// A local imitation of a server-side apply of `manifest` to `live`.
pub struct Merge<'a> {
    live: &'a Value,
    manifest: &'a Value,
    manager: &'a str,
    /// The fields of every manager together, which show how each list's items are told apart.
    known: Value,
    /// The foreign fields that are left out.
    pub removed: Vec<Foreign>,
}

/// The part of a field set at this path. It is null if the set does not have the path.
fn subset_at<'a>(set: &'a Value, members: &[String]) -> &'a Value {
    members.iter().fold(set, |set, member| &set[member])
}

impl Foreign {
    fn field(&self, name: &str) -> Self {
        let path = if self.path.is_empty() {
            name.to_owned()
        } else {
            format!("{}.{name}", self.path)
        };
        self.below(path, format!("f:{name}"))
    }

    fn below(&self, path: String, member: String) -> Self {
        Self {
            path,
            members: [&self.members[..], &[member]].concat(),
            manager: None,
        }
    }

    /// How many leading path segments this field shares with the `invalid` field that an error
    /// names. Returns `None` if this field is not a plausible cause of the error.
    fn nearness(&self, invalid: &str) -> Option<usize> {
        let steps = |path: &str| {
            path.split(['.', '['])
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        let own = steps(&self.path);
        let invalid = steps(invalid);
        let shared = own
            .iter()
            .zip(&invalid)
            .take_while(|(own, invalid)| own == invalid)
            .count();

        // Objects are full of defaults, so a default is suspected only if the error names it,
        // something inside it, or the field that directly contains it.
        let is_pointed_at =
            shared == own.len() || (shared == invalid.len() && own.len() == shared + 1);
        let is_suspect = is_pointed_at || (self.manager.is_some() && shared > 0);
        is_suspect.then_some(shared)
    }
}

impl<'a> Merge<'a> {
    /// `live` must include its managedFields. `manager` is the host's field manager.
    pub fn new(live: &'a Value, manifest: &'a Value, manager: &'a str) -> Self {
        let mut known = json!({});
        for entry in items(&live["metadata"]["managedFields"]) {
            fields::add(&mut known, &entry["fieldsV1"]);
        }
        Self {
            live,
            manifest,
            manager,
            known,
            removed: Vec::new(),
        }
    }

    fn is_ours(&self, entry: &Value) -> bool {
        entry["manager"] == self.manager && entry["operation"] == "Apply"
    }

    /// The merged object.
    pub fn object(&self) -> Value {
        self.run().0
    }

    /// The foreign fields that may be why these fields are invalid, the likeliest first.
    pub fn suspects(&self, invalid_fields: &[&str]) -> Vec<Foreign> {
        let nearness = |foreign: &Foreign| {
            invalid_fields
                .iter()
                .filter_map(|invalid| foreign.nearness(invalid))
                .max()
        };
        let mut suspects = self.run().1;
        suspects.retain(|foreign| nearness(foreign).is_some());
        suspects.sort_by_key(|foreign| std::cmp::Reverse(nearness(foreign)));
        suspects
    }

    /// Returns managedFields in which only the host owns the removed fields, so that its next apply
    /// drops them.
    pub fn managed_fields(&self) -> Vec<Value> {
        let mut entries: Vec<_> = items(&self.live["metadata"]["managedFields"])
            .cloned()
            .collect();
        for entry in &mut entries {
            let is_ours = self.is_ours(entry);
            for foreign in &self.removed {
                if is_ours {
                    let mut set = &mut entry["fieldsV1"];
                    for member in &foreign.members {
                        set = &mut set[member];
                    }
                    *set = json!({});
                } else {
                    fields::remove(&mut entry["fieldsV1"], &foreign.members);
                }
            }
        }
        entries.retain(|entry| !fields::is_leaf(&entry["fieldsV1"]));
        entries
    }

    /// Returns the merged object, and the foreign fields that remain in it.
    fn run(&self) -> (Value, Vec<Foreign>) {
        let mut wanted = self.manifest.clone();
        for name in NOT_BODY
            .into_iter()
            .filter(|name| self.live.get(name).is_some())
        {
            wanted[name] = self.live[name].clone();
        }
        let mut found = Vec::new();
        let merged = self.merge(&Foreign::default(), self.live, &wanted, &mut found);
        (merged, found)
    }

    /// Merges the `live` and `wanted` values at the path `place`. Each foreign field that stays in the result is
    /// added to `found`.
    fn merge(
        &self,
        place: &Foreign,
        live: &Value,
        wanted: &Value,
        found: &mut Vec<Foreign>,
    ) -> Value {
        let known = subset_at(&self.known, &place.members);
        let is_atomic = known.is_object() && fields::is_leaf(known);
        match (live, wanted) {
            _ if live == wanted => wanted.clone(),
            (Value::Object(live), Value::Object(wanted)) if !is_atomic || wanted.is_empty() => {
                self.merge_fields(place, live, wanted, found).into()
            }
            (Value::Array(live), Value::Array(wanted)) => match fields::list_items(known).next() {
                Some((sample, _)) => self.merge_items(place, &sample, live, wanted, found).into(),
                None => wanted.clone().into(),
            },
            _ => wanted.clone(),
        }
    }

    fn merge_fields(
        &self,
        place: &Foreign,
        live: &Map<String, Value>,
        wanted: &Map<String, Value>,
        found: &mut Vec<Foreign>,
    ) -> Map<String, Value> {
        let mut merged = wanted.clone();
        for (name, live) in live {
            let value = match wanted.get(name) {
                Some(wanted) => Some(self.merge(&place.field(name), live, wanted, found)),
                None => self.leftover(place.field(name), live, found),
            };
            if let Some(value) = value {
                merged.insert(name.clone(), value);
            }
        }
        merged
    }

    /// Merges two lists item by item. `sample` is the id of any one item, and shows which fields identify the items
    /// of this list.
    fn merge_items(
        &self,
        place: &Foreign,
        sample: &ItemId,
        live: &[Value],
        wanted: &[Value],
        found: &mut Vec<Foreign>,
    ) -> Vec<Value> {
        let mut merged = Vec::new();
        let mut missing: Vec<_> = wanted.iter().collect();
        for live in live {
            let id = sample.for_item(live);
            let place = place.below(format!("{}[{}]", place.path, merged.len()), id.to_member());
            match id.position_in(missing.iter().copied()) {
                Some(index) => merged.push(self.merge(&place, live, missing.remove(index), found)),
                None => merged.extend(self.leftover(place, live, found)),
            }
        }
        merged.extend(missing.into_iter().cloned());
        merged
    }

    /// Merges a live value that the manifest does not have. Returns `None` if the value is dropped.
    /// Otherwise it is added to `found`.
    fn leftover(
        &self,
        mut place: Foreign,
        live: &Value,
        found: &mut Vec<Foreign>,
    ) -> Option<Value> {
        let entries = items(&self.live["metadata"]["managedFields"]);
        let owners: Vec<_> = entries
            .filter(|entry| !subset_at(&entry["fieldsV1"], &place.members).is_null())
            .collect();
        let other = owners.iter().find(|entry| !self.is_ours(entry));
        let is_dropped_by_the_apply = other.is_none() && !owners.is_empty();
        if is_dropped_by_the_apply
            || self
                .removed
                .iter()
                .any(|removed| removed.members == place.members)
        {
            return None;
        }

        place.manager = other
            .and_then(|entry| entry["manager"].as_str())
            .map(str::to_owned);

        // List the entries of a foreign map before the map itself, so that removing one entry, such
        // as one resource limit among several, is tried first.
        let is_field = place
            .members
            .last()
            .is_some_and(|member| member.starts_with("f:"));
        let is_granular = !fields::is_leaf(subset_at(&self.known, &place.members));
        let value = match live
            .as_object()
            .filter(|entries| is_field && is_granular && entries.len() > 1)
        {
            Some(entries) => self
                .merge_fields(&place, entries, &Map::new(), found)
                .into(),
            None => live.clone(),
        };
        found.push(place);
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_port_is_suspected_and_taken_over_and_an_added_one_stays() {
        let port = |number: u16| format!(r#"k:{{"port":{number},"protocol":"TCP"}}"#);
        let theirs = json!({"f:spec": {"f:ports": {port(81): {".": {}}, port(90): {".": {}}}}});
        let managers = json!([
            {"manager": "host", "operation": "Apply", "fieldsV1": {"f:spec": {"f:selector": {}}}},
            {"manager": "someone", "operation": "Update", "fieldsV1": theirs},
        ]);
        let added = json!({"name": "metrics", "port": 90, "protocol": "TCP"});
        let ports = json!([{"name": "http", "port": 81, "protocol": "TCP"}, added]);
        let live = json!({"metadata": {"managedFields": managers}, "spec": {"ports": ports, "type": "ClusterIP", "selector": {"a": "b"}}});
        let manifest = json!({"spec": {"ports": [{"name": "http", "port": 80}]}});

        let mut merge = Merge::new(&live, &manifest, "host");
        let suspects = merge.suspects(&["spec.ports[2].name"]);
        assert_eq!(
            Vec::from_iter(suspects.iter().map(|it| &it.path)),
            ["spec.ports[0]", "spec.ports[1]"]
        );
        merge.removed.push(suspects[0].clone());
        assert_eq!(
            merge.object()["spec"],
            json!({"ports": [added, {"name": "http", "port": 80}], "type": "ClusterIP"})
        );
        let owned: Vec<_> = merge
            .managed_fields()
            .iter()
            .map(|entry| entry["fieldsV1"]["f:spec"]["f:ports"].clone())
            .collect();
        assert_eq!(owned, [json!({port(81): {}}), json!({port(90): {".": {}}})]);
    }
}
