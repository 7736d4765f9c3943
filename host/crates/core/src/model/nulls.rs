//! The fields of a JSON value that are null. A null in a list is an item like any other.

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

/// Removes those for whose path, such as `spec.items[0].name`, and name `is_unwanted` holds. Returns
/// whether there were any.
pub fn remove_where(value: &mut Value, is_unwanted: &impl Fn(&str, &str) -> bool) -> bool {
    fn below(value: &mut Value, path: &str, is_unwanted: &impl Fn(&str, &str) -> bool) -> bool {
        let mut has_removed = false;
        match value {
            Value::Object(fields) => fields.retain(|name, value| {
                let path = if path.is_empty() {
                    name.clone()
                } else {
                    format!("{path}.{name}")
                };
                let goes = value.is_null() && is_unwanted(&path, name);
                has_removed |= goes || below(value, &path, is_unwanted);
                !goes
            }),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    has_removed |= below(item, &format!("{path}[{index}]"), is_unwanted);
                }
            }
            _ => {}
        }
        has_removed
    }
    below(value, "", is_unwanted)
}
