//! Finds the fields in which two versions of an object differ.

use std::collections::HashSet;

use oarlock_core::model::{GroupKind, Mask};
use serde::Serialize;
use serde_json::Value;

/// One field that would change, with its value before and after. A field that is absent is null.
#[derive(Clone, PartialEq, Serialize)]
pub struct Field {
    pub path: String,
    pub old: Value,
    pub new: Value,
}

/// Whether a key that only the old object has counts as a change.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Removals {
    Shown,
    /// The old object is a live one, and the new one a manifest. What the API server and others have added stays.
    Ignored,
}

impl Field {
    pub(crate) fn all_between(old: &Value, new: &Value, removals: Removals) -> Vec<Self> {
        let mut fields = Vec::new();
        compare("", old, new, removals, &mut fields);
        fields
    }

    /// Each value in a new object, as a field that is added.
    pub(crate) fn all_of(manifest: &Value) -> Vec<Self> {
        /// The value's maps and lists, with nothing in them.
        fn outline(value: &Value) -> Value {
            match value {
                Value::Object(fields) if !fields.is_empty() => fields
                    .iter()
                    .map(|(name, it)| (name, outline(it)))
                    .collect(),
                Value::Array(items) if items.iter().any(Value::is_object) => {
                    items.iter().map(outline).collect()
                }
                _ => Value::Null,
            }
        }
        let mut fields = Self::all_between(&outline(manifest), manifest, Removals::Ignored);
        fields.retain(|it| {
            !["apiVersion", "kind", "metadata.name", "metadata.namespace"].contains(&&*it.path)
        });
        fields
    }

    /// Whether it is a label or an annotation, of the object or of its Pods.
    pub fn is_metadata(&self) -> bool {
        self.path.contains("metadata.labels") || self.path.contains("metadata.annotations")
    }

    /// Whether this is the field at `path`, or one of the two holds the other.
    pub(crate) fn overlaps(&self, path: &str) -> bool {
        let holds = |outer: &str, inner: &str| {
            let rest = inner.strip_prefix(outer);
            rest.is_some_and(|it| it.is_empty() || it.starts_with(['.', '[']))
        };
        holds(&self.path, path) || holds(path, &self.path)
    }

    /// The field of an object of this kind, with the values of Secrets hidden.
    pub(crate) fn masked(&self, kind: &GroupKind, mask: &Mask) -> Self {
        let mut masked = self.clone();
        let values = [&mut masked.old, &mut masked.new];
        for value in values.into_iter().filter(|value| !value.is_null()) {
            // All of a Secret's data is hidden, even values that are too short for the mask. So is
            // the copy that `kubectl apply` keeps in an annotation.
            let has_copy =
                self.path.contains("last-applied") || value.to_string().contains("last-applied");
            if kind.is_secret() && (self.path.starts_with("data") || has_copy) {
                *value = "***".into();
            }
            mask.value(value);
            hide_numbers(value, mask);
        }
        // What an endpoint has in the place of a secret is a secret too, though no Secret holds it any more.
        if kind.is_external() && masked.new != self.new && !self.old.is_null() {
            masked.old = "***".into();
        }
        masked
    }
}

/// Hides each number that a Secret holds. Unlike a status, a diff has no schema that demands a number there.
fn hide_numbers(value: &mut Value, mask: &Mask) {
    match value {
        Value::Number(number) if mask.is_secret(&number.to_string()) => *value = "***".into(),
        Value::Array(items) => items.iter_mut().for_each(|it| hide_numbers(it, mask)),
        Value::Object(fields) => fields.values_mut().for_each(|it| hide_numbers(it, mask)),
        _ => {}
    }
}

fn compare(path: &str, old: &Value, new: &Value, removals: Removals, fields: &mut Vec<Field>) {
    match (old, new) {
        _ if old == new => {}
        (Value::Object(before), Value::Object(after)) => {
            let removed = before
                .keys()
                .filter(|key| removals == Removals::Shown && !after.contains_key(*key));
            for key in after.keys().chain(removed) {
                let path = if path.is_empty() {
                    key.clone()
                } else {
                    format!("{path}.{key}")
                };
                compare(&path, &old[key], &new[key], removals, fields);
            }
        }
        (Value::Array(before), Value::Array(after)) => {
            compare_items(path, before, after, removals, fields)
        }
        _ => fields.push(Field {
            path: path.into(),
            old: old.clone(),
            new: new.clone(),
        }),
    }
}

/// Compares each item with its counterpart, so that an inserted item is one change. An item's path has its index in the
/// new list or, if it is removed, in the old.
fn compare_items(
    path: &str,
    before: &[Value],
    after: &[Value],
    removals: Removals,
    fields: &mut Vec<Field>,
) {
    let counterparts = match names_of(before, after) {
        Some([old, new]) => {
            let counterparts: Vec<_> = new
                .iter()
                .map(|name| old.iter().position(|it| it == name))
                .collect();
            if !counterparts.iter().flatten().is_sorted() {
                fields.push(Field {
                    path: path.into(),
                    old: old.into(),
                    new: new.into(),
                });
            }
            counterparts
        }
        None => counterparts_by_place(before, after),
    };
    for (index, counterpart) in counterparts.iter().enumerate() {
        let old = counterpart.map_or(&Value::Null, |it| &before[it]);
        compare(
            &format!("{path}[{index}]"),
            old,
            &after[index],
            removals,
            fields,
        );
    }
    let matched: HashSet<_> = counterparts.into_iter().flatten().collect();
    for (index, old) in before
        .iter()
        .enumerate()
        .filter(|(index, _)| !matched.contains(index))
    {
        compare(
            &format!("{path}[{index}]"),
            old,
            &Value::Null,
            removals,
            fields,
        );
    }
}

/// What tells the items of both lists apart, if each has that.
fn names_of<'a>(before: &'a [Value], after: &'a [Value]) -> Option<[Vec<&'a str>; 2]> {
    let by = |key: &str, items: &'a [Value]| {
        let names: Vec<_> = items
            .iter()
            .map(|it| it[key].as_str())
            .collect::<Option<_>>()?;
        (HashSet::<_>::from_iter(&names).len() == names.len()).then_some(names)
    };
    // An only item that gets another name reads best as that.
    let is_single = before.len() == 1 && after.len() == 1;
    let mut keys = ["mountPath", "name"].into_iter().filter(|_| !is_single);
    keys.find_map(|key| Some([by(key, before)?, by(key, after)?]))
}

/// For each new item, the index of the old one in its place. The items at the end that are equal keep each other.
fn counterparts_by_place(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let pairs = before.iter().rev().zip(after.iter().rev());
    let equal = pairs.take_while(|(old, new)| old == new).count();
    let (old_end, new_end) = (before.len() - equal, after.len() - equal);
    let counterpart = |index: usize| match index.checked_sub(new_end) {
        Some(offset) => Some(old_end + offset),
        None => Some(index).filter(|it| *it < old_end),
    };
    (0..after.len()).map(counterpart).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn changes(old: Value, new: Value) -> Vec<String> {
        let fields = Field::all_between(&old, &new, Removals::Shown);
        fields
            .iter()
            .map(|it| format!("{} {} {}", it.path, it.old, it.new))
            .collect()
    }

    #[test]
    fn an_item_that_is_inserted_removed_or_moved_is_one_change() {
        let named = |names: &str| {
            names
                .chars()
                .map(|it| json!({"name": it}))
                .collect::<Value>()
        };
        assert_eq!(
            changes(named("ac"), named("abc")),
            [r#"[1] null {"name":"b"}"#]
        );
        assert_eq!(
            changes(named("abc"), named("bc")),
            [r#"[0] {"name":"a"} null"#]
        );
        assert_eq!(
            changes(named("ab"), named("ba")),
            [r#" ["a","b"] ["b","a"]"#]
        );
        assert_eq!(
            changes(json!([1, 3, 4]), json!([1, 2, 3, 4])),
            ["[1] null 2"]
        );
        assert_eq!(changes(json!([1, 2]), json!([1])), ["[1] 2 null"]);
    }
}
