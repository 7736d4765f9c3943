//! Names, reads and writes one field of an object that is patched.
//!
//! A patch is taken apart into its leaves. A list whose items are all told apart by one of [`ITEM_KEYS`] is entered, as
//! a list of containers or of conditions is. Any other list is one leaf.

use std::{collections::HashSet, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The fields by which the items of a list are told apart. The first that fits is used.
const ITEM_KEYS: [&str; 3] = ["mountPath", "name", "type"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
enum Segment {
    Field(String),
    /// The item of a list in which the field `.0` has the value `.1`.
    Item(String, String),
}

/// The way to one field. It is stored in records.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FieldPath(Vec<Segment>);

impl Segment {
    fn index_in(&self, list: &Value) -> Option<usize> {
        let Self::Item(key, name) = self else {
            return None;
        };
        list.as_array()?.iter().position(|it| it[key] == **name)
    }

    fn get<'a>(&self, within: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Field(name) => within.get(name).filter(|it| !it.is_null()),
            Self::Item(..) => within.get(self.index_in(within)?),
        }
    }

    fn get_mut<'a>(&self, within: &'a mut Value) -> Option<&'a mut Value> {
        match self {
            Self::Field(name) => within.get_mut(name),
            Self::Item(..) => within.get_mut(self.index_in(within)?),
        }
    }

    /// Like [`Self::get_mut`], but makes what is missing. A value of another type is replaced.
    fn make<'a>(&self, within: &'a mut Value) -> &'a mut Value {
        match self {
            Self::Field(name) => {
                if !within.is_object() {
                    *within = json!({});
                }
                &mut within[name]
            }
            Self::Item(key, name) => {
                let index = self.index_in(within).unwrap_or_else(|| {
                    let mut items = within.as_array().cloned().unwrap_or_default();
                    items.push(json!({key: name}));
                    let last = items.len() - 1;
                    *within = items.into();
                    last
                });
                &mut within[index]
            }
        }
    }

    fn remove(&self, within: &mut Value) {
        match (self, self.index_in(within), within) {
            (Self::Field(name), _, Value::Object(fields)) => _ = fields.remove(name),
            (_, Some(index), Value::Array(items)) => _ = items.remove(index),
            _ => {}
        }
    }

    /// Whether the value under this segment holds nothing but what [`Self::make`] has put there.
    fn is_bare(&self, value: &Value) -> bool {
        let own_fields = usize::from(matches!(self, Self::Item(..)));
        value.as_object().is_some_and(|it| it.len() == own_fields) || *value == json!([])
    }
}

fn item_key(items: &[Value]) -> Option<&'static str> {
    ITEM_KEYS.into_iter().find(|key| {
        let mut names = HashSet::new();
        let is_named = |item: &Value| {
            item[key]
                .as_str()
                .is_some_and(|it| names.insert(it.to_owned()))
        };
        let has_more = |item: &Value| item.as_object().is_some_and(|it| it.len() > 1);
        !items.is_empty() && items.iter().all(is_named) && items.iter().all(has_more)
    })
}

impl FieldPath {
    /// Each leaf of a partial object, with its value. A null is a leaf, and an empty map has none.
    pub fn leaves(partial: &Map<String, Value>) -> Vec<(Self, Value)> {
        let mut leaves = Vec::new();
        Self(Vec::new()).add_fields(partial, None, &mut leaves);
        leaves
    }

    fn add_fields(
        &self,
        fields: &Map<String, Value>,
        skipped: Option<&str>,
        leaves: &mut Vec<(Self, Value)>,
    ) {
        for (name, value) in fields.iter().filter(|(name, _)| Some(&***name) != skipped) {
            let path = self.then(Segment::Field(name.clone()));
            match (value, value.as_array().and_then(|it| item_key(it))) {
                (Value::Object(fields), _) => path.add_fields(fields, None, leaves),
                (Value::Array(items), Some(key)) => {
                    for item in items.iter().filter_map(Value::as_object) {
                        let name = item[key].as_str().unwrap_or_default();
                        let path = path.then(Segment::Item(key.into(), name.into()));
                        path.add_fields(item, Some(key), leaves);
                    }
                }
                _ => leaves.push((path, value.clone())),
            }
        }
    }

    fn then(&self, segment: Segment) -> Self {
        Self([&self.0[..], &[segment]].concat())
    }

    /// The name of the field at this depth, unless that is an item of a list.
    pub fn field_at(&self, depth: usize) -> Option<&str> {
        match self.0.get(depth)? {
            Segment::Field(name) => Some(name),
            Segment::Item(..) => None,
        }
    }

    /// Whether it is the field at a grant's JSON Pointer, or is below that. If so, returns the pointer's length. An item
    /// of a list is matched by `*` and by its name.
    pub fn depth_under(&self, pointer: &str) -> Option<usize> {
        let tokens = Vec::from_iter(pointer.split('/').skip(1));
        let matches = |(token, segment): (&&str, &Segment)| {
            let (Segment::Field(name) | Segment::Item(_, name)) = segment;
            *token == "*" || token.replace("~1", "/").replace("~0", "~") == *name
        };
        (tokens.len() <= self.0.len() && tokens.iter().zip(&self.0).all(matches))
            .then_some(tokens.len())
    }

    /// Whether it is the same field as `other`, or one of the two holds the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(one, other)| one == other)
    }

    /// The field's value, or null.
    pub fn get<'a>(&self, object: &'a Value) -> &'a Value {
        let found = self.0.iter().try_fold(object, |within, it| it.get(within));
        found.unwrap_or(&Value::Null)
    }

    /// How many of the leading segments exist in the object.
    pub fn depth_in(&self, object: &Value) -> usize {
        let mut within = Some(object);
        let exists = |segment: &&Segment| {
            within = within.and_then(|it| segment.get(it));
            within.is_some()
        };
        self.0.iter().take_while(exists).count()
    }

    /// Whether setting the field would add an item to a list that lies above this depth.
    pub fn adds_item_above(&self, depth: usize, object: &Value) -> bool {
        let missing = self.0.iter().enumerate().skip(self.depth_in(object));
        let mut items = missing.filter(|(_, it)| matches!(it, Segment::Item(..)));
        items.any(|(index, _)| index + 1 < depth)
    }

    /// The outermost item of a list that holds the field and lies beyond the first `depth` segments, or else the field.
    pub fn outermost_item_beyond(&self, depth: usize) -> Self {
        let mut beyond = self.0.iter().enumerate().skip(depth);
        let item = beyond.find(|(_, it)| matches!(it, Segment::Item(..)));
        Self(self.0[..item.map_or(self.0.len(), |(index, _)| index + 1)].to_vec())
    }

    /// How many leading segments it shares with `other`.
    pub fn depth_shared_with(&self, other: &Self) -> usize {
        let pairs = self.0.iter().zip(&other.0);
        pairs.take_while(|(one, other)| one == other).count()
    }

    /// Sets the field, or removes it if the value is null. A removal also takes away the maps, lists and items around
    /// the field that it leaves empty, except for the first `kept` segments.
    pub fn set(&self, object: &mut Value, value: &Value, kept: usize) {
        if value.is_null() {
            remove(&self.0, object, kept);
        } else {
            *self.0.iter().fold(object, |within, it| it.make(within)) = value.clone();
        }
    }
}

fn remove(path: &[Segment], within: &mut Value, kept: usize) {
    let Some((first, rest)) = path.split_first() else {
        return;
    };
    let Some(value) = first.get_mut(within) else {
        return;
    };
    remove(rest, value, kept.saturating_sub(1));
    if rest.is_empty() || (kept == 0 && first.is_bare(value)) {
        first.remove(within);
    }
}

/// As a JSON Pointer, with an item's name in place of its index.
impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|segment| {
            let (Segment::Field(name) | Segment::Item(_, name)) = segment;
            write!(f, "/{}", name.replace('~', "~0").replace('/', "~1"))
        })
    }
}
