//! Finds the fields in which two versions of an object differ.

use oarlock_core::model::{GroupKind, Mask};
use serde::Serialize;
use serde_json::Value;

/// One field that would change, with its value before and after. A field that is absent is null.
#[derive(Clone, Serialize)]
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
            for index in 0..before.len().max(after.len()) {
                let path = format!("{path}[{index}]");
                compare(&path, &old[index], &new[index], removals, fields);
            }
        }
        _ => fields.push(Field {
            path: path.into(),
            old: old.clone(),
            new: new.clone(),
        }),
    }
}
