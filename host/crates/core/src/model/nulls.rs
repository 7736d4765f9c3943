//! Finds and removes the fields of a JSON value that are null, at any depth. A null item of a list
//! is not a field, so it is left alone.

use serde_json::Value;

pub fn has_any(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields
            .values()
            .any(|value| value.is_null() || has_any(value)),
        Value::Array(items) => items.iter().any(has_any),
        _ => false,
    }
}

pub fn remove_all(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(remove_all);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_all),
        _ => {}
    }
}

/// Removes each null field for which `is_unwanted(path, name)` is true. A path looks like
/// `spec.items[0].name`. Returns whether anything was removed.
pub fn remove_where(value: &mut Value, is_unwanted: &impl Fn(&str, &str) -> bool) -> bool {
    fn remove_below(
        value: &mut Value,
        path: &str,
        is_unwanted: &impl Fn(&str, &str) -> bool,
    ) -> bool {
        let mut has_removed = false;
        match value {
            Value::Object(fields) => fields.retain(|name, value| {
                let path = if path.is_empty() {
                    name.clone()
                } else {
                    format!("{path}.{name}")
                };
                let should_remove = value.is_null() && is_unwanted(&path, name);
                has_removed |= should_remove || remove_below(value, &path, is_unwanted);
                !should_remove
            }),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    has_removed |= remove_below(item, &format!("{path}[{index}]"), is_unwanted);
                }
            }
            _ => {}
        }
        has_removed
    }
    remove_below(value, "", is_unwanted)
}
