//! Works out the next values of one patch's fields, and which of several parents has a field.
//!
//! The record is stored before the object is written, and a host may die in between. So each state of a record must be
//! right whether or not the write after it has been made. A field is given up in two stages. First the record says that
//! it is released, and only a later stage restores it. So of two parents that give up one field at once, at least one
//! sees that the other has done so.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::FieldPath;
use crate::{
    api::{OnRelease, PatchSpec},
    model::{Object, ObjectKey, Outside, Problem, reason, record},
};

/// One field in the record of a patch. A value is null if the field is absent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PatchedField {
    pub path: FieldPath,
    /// The value that the plugin asks for.
    pub value: Value,
    /// What the API server makes of that value, as "1" of the quantity "1000m".
    pub stored: Value,
    /// The parent's earlier value, until the object has the new one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outdated: Vec<Value>,
    /// What the field held before.
    pub before: Value,
    /// How much of the path existed before. See [`FieldPath::depth_in`].
    pub depth_before: usize,
    /// Since when the parent has asked for the value, in milliseconds since the epoch.
    pub since: i64,
    pub on_release: OnRelease,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_released: bool,
}

impl PatchedField {
    /// Whether the field has a value that this parent has given it.
    fn is_in_effect(&self, object: &Value) -> bool {
        let live = self.path.get(object);
        *live == self.stored || self.outdated.contains(live)
    }

    /// The fields that a record has for the object with this UID. Those of an earlier object of that name are void.
    pub fn all_in(record: &Object, uid: &str, outside: &dyn Outside) -> Result<Vec<Self>, Problem> {
        let spec: PatchSpec = record::spec_of(record)?;
        if spec.uid != uid {
            return Ok(Vec::new());
        }
        // The parser's error could quote a Secret's value.
        serde_json::from_str(&spec.fields.open(outside)?).map_err(|_| {
            let message = format!(
                "the fields in the record {} cannot be read",
                record.key.name
            );
            Problem::stalled(reason::READ_FAILED, message)
        })
    }
}

/// Another parent's patch of the same object.
#[derive(Clone, Debug)]
pub struct Peer {
    pub record: Object,
    pub fields: Vec<PatchedField>,
}

/// One patch, with the object that it is for.
#[derive(Clone, Debug)]
pub struct PatchState {
    /// The key of the patch's record.
    pub key: ObjectKey,
    pub object: Value,
    pub fields: Vec<PatchedField>,
    pub peers: Vec<Peer>,
}

impl PatchState {
    fn peer_fields<'a>(
        &'a self,
        path: &'a FieldPath,
    ) -> impl Iterator<Item = (&'a Peer, &'a PatchedField)> {
        let all = (self.peers.iter()).flat_map(|peer| peer.fields.iter().map(move |it| (peer, it)));
        all.filter(move |(_, it)| it.path.overlaps(path))
    }

    fn own(&self, path: &FieldPath) -> Option<&PatchedField> {
        self.fields.iter().find(|it| it.path == *path)
    }

    /// The other parent's patch that has asked for a different value in this field, and did so first.
    pub fn rival_for<'a>(&'a self, wanted: &'a PatchedField) -> Option<&'a Peer> {
        let own = self.own(&wanted.path);
        let own = own.filter(|it| it.value == wanted.value && !it.is_released);
        let is_rival = |(peer, field): &(&Peer, &PatchedField)| {
            let differs = (&field.path, &field.value) != (&wanted.path, &wanted.value);
            let is_first =
                own.is_none_or(|own| (field.since, &peer.record.key) < (own.since, &self.key));
            differs && is_first && !field.is_released
        };
        Some(self.peer_fields(&wanted.path).find(is_rival)?.0)
    }

    /// Goes one stage towards having just the `wanted` fields. Of each of those, the path, the value, `since` and
    /// `on_release` count. Returns the fields for the record, and the object as it should be written afterwards.
    pub fn advance(&self, wanted: &[PatchedField]) -> (Vec<PatchedField>, Value) {
        let mut object = self.object.clone();
        let mut fields = Vec::new();
        let is_wanted = |field: &PatchedField| wanted.iter().any(|it| it.path == field.path);
        for field in self.fields.iter().filter(|it| !is_wanted(it)) {
            fields.extend(self.release(field, &mut object));
        }
        for field in wanted.iter().map(|it| self.with_history(it)) {
            if *field.path.get(&object) != field.stored {
                field
                    .path
                    .set(&mut object, &field.value, field.depth_before);
            }
            fields.push(field);
        }
        (fields, object)
    }

    /// The first stage of giving up every field. Returns whether it has changed anything.
    pub fn mark_released(&mut self) -> bool {
        let was_released = self.fields.iter().all(|it| it.is_released);
        self.fields.iter_mut().for_each(|it| it.is_released = true);
        !was_released
    }

    /// Returns the field for as long as the record must keep it.
    fn release(&self, field: &PatchedField, object: &mut Value) -> Option<PatchedField> {
        let released = PatchedField {
            is_released: true,
            ..field.clone()
        };
        let value = match field.on_release {
            OnRelease::Keep => return None,
            _ if !field.is_in_effect(&self.object) => return None,
            _ if !field.is_released => return Some(released),
            OnRelease::Restore => &field.before,
            OnRelease::Remove => &Value::Null,
        };
        let is_held_by_peer = self.peer_fields(&field.path).any(|(_, it)| !it.is_released);
        if is_held_by_peer || field.path.get(&self.object) == value {
            return None;
        }
        // An item that the patch has added goes whole, with the defaults that the API server has put into it.
        let added = field.path.outermost_item_beyond(field.depth_before);
        let is_shared = self.peer_fields(&added).any(|(_, it)| !it.is_released);
        let path = if is_shared { &field.path } else { &added };
        path.set(object, value, field.depth_before);
        Some(released)
    }

    /// How much of the path exists, without the maps and items that were added for other patched fields.
    fn depth_before_patches(&self, path: &FieldPath) -> usize {
        let of_peers = self.peers.iter().flat_map(|it| &it.fields);
        let adding = (self.fields.iter().chain(of_peers)).filter(|it| {
            it.depth_before < it.path.depth_shared_with(path) && it.is_in_effect(&self.object)
        });
        let depths = adding.map(|it| it.depth_before);
        depths.fold(path.depth_in(&self.object), usize::min)
    }

    /// Adds to a wanted field what it held before any parent patched it.
    fn with_history(&self, wanted: &PatchedField) -> PatchedField {
        let live = wanted.path.get(&self.object);
        let own = self.own(&wanted.path);
        let of_peers = self.peer_fields(&wanted.path).map(|(_, it)| it);
        let mut known = own
            .into_iter()
            .chain(of_peers.filter(|it| it.path == wanted.path));
        let in_effect = known.find(|it| it.is_in_effect(&self.object));
        // If no parent's value is in effect, someone has set the field, and their value is the one to put back.
        let (before, depth_before) = match in_effect.map(|it| own.unwrap_or(it)) {
            Some(known) => (known.before.clone(), known.depth_before),
            None if live.is_null() => (Value::Null, self.depth_before_patches(&wanted.path)),
            None => (live.clone(), wanted.path.depth_in(&self.object)),
        };
        let unchanged = own.filter(|it| it.value == wanted.value && !it.is_released);
        let stored = unchanged.map_or(&wanted.value, |it| &it.stored).clone();
        PatchedField {
            outdated: Vec::from_iter(
                (in_effect.is_some() && *live != stored).then(|| live.clone()),
            ),
            stored,
            before,
            depth_before,
            since: unchanged.map_or(wanted.since, |it| it.since),
            ..wanted.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::model::GroupKind;

    fn original() -> Value {
        json!({"data": {"a": "old"}, "items": [{"name": "main", "a": "old", "default": true}]})
    }

    fn wanted(choices: &[(usize, u8)]) -> Vec<PatchedField> {
        let mut fields: Vec<PatchedField> = Vec::new();
        for (place, value) in choices {
            let partial = [
                json!({"data": {"a": value}}),
                json!({"data": {"a": null}}),
                json!({"data": {"b": value}}),
                json!({"new": {"a": value}}),
                json!({"new": {"b": value}}),
                json!({"items": [{"name": "main", "a": value}]}),
                json!({"items": [{"name": "added", "a": value}]}),
                json!({"items": [{"name": "added", "b": value}]}),
            ];
            let (path, value) = FieldPath::leaves(partial[*place].as_object().unwrap()).remove(0);
            fields.retain(|it| it.path != path);
            fields.push(PatchedField {
                path,
                stored: value.clone(),
                value,
                outdated: Vec::new(),
                before: Value::Null,
                depth_before: 0,
                since: 0,
                on_release: OnRelease::Restore,
                is_released: false,
            });
        }
        fields
    }

    /// Stores the record, and then the object unless the host dies first. The server gives each item a default.
    fn reconcile(state: &mut PatchState, wanted: &[PatchedField], dies: bool) {
        let (fields, mut object) = state.advance(wanted);
        state.fields = fields;
        for item in object["items"].as_array_mut().unwrap() {
            item["default"] = true.into();
        }
        if !dies {
            state.object = object;
        }
    }

    proptest! {
        #[test]
        fn any_series_of_patches_and_crashes_ends_with_the_object_as_it_was(
            rounds in prop::collection::vec((prop::collection::vec((0..8usize, 0..2u8), 0..4), any::<bool>()), 1..8),
        ) {
            let mut state = PatchState {
                key: ObjectKey::new(GroupKind::new("v1", "Patch"), "a", "b"),
                object: original(),
                fields: Vec::new(),
                peers: Vec::new(),
            };
            for (choices, dies) in rounds {
                let wanted = wanted(&choices);
                reconcile(&mut state, &wanted, dies);
                prop_assert!(dies || wanted.iter().all(|it| *it.path.get(&state.object) == it.value));
            }
            for _ in 0..3 {
                reconcile(&mut state, &[], false);
            }
            prop_assert_eq!((state.object, state.fields), (original(), Vec::new()));
        }
    }
}
