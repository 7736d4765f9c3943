//! The trait for a reconciler whose parent kind has several versions.

use serde_json::Value;

use crate::{declare::Parented, error::Result};

/// Converts a parent between the versions of its kind. Declare it with `converter: true`, and name
/// the other versions in `versions`.
pub trait Convert: Parented {
    /// Returns `parent` in the version `api_version`, such as `example.com/v2`. The host sets the
    /// result's `apiVersion`, and keeps the metadata except for its labels and annotations.
    ///
    /// The parent is plain JSON because any field may be missing: the API server also converts parts
    /// of objects. It must come back the same from every other version, so keep a field in an
    /// annotation while it is in a version that has no place for it.
    ///
    /// Besides its config, it can read only the packed files, with [`read_file`](crate::read_file).
    fn convert(parent: Value, api_version: &str, config: &Self::Config) -> Result<Value>;
}

/// Moves the value at one path of an object to another, if there is one. It creates the maps on the
/// way to the new place, and removes those that it has left empty. It panics if a value on the way
/// to the new place is neither a map nor null.
///
/// ```
/// use oarlock_sdk::{json, move_field};
///
/// let mut parent = json!({"spec": {"image": "shop:1"}});
/// move_field(&mut parent, &["spec", "image"], &["spec", "container", "image"]);
/// assert_eq!(parent, json!({"spec": {"container": {"image": "shop:1"}}}));
/// ```
pub fn move_field(object: &mut Value, from: &[&str], to: &[&str]) {
    let Some(value) = take_field(object, from) else {
        return;
    };
    let mut place = object;
    for name in to {
        place = &mut place[name];
    }
    *place = value;
}

fn take_field(object: &mut Value, path: &[&str]) -> Option<Value> {
    let (name, rest) = path.split_first()?;
    let fields = object.as_object_mut()?;
    if rest.is_empty() {
        return fields.remove(*name);
    }
    let inner = fields.get_mut(*name)?;
    let value = take_field(inner, rest)?;
    if inner.as_object().is_some_and(|inner| inner.is_empty()) {
        fields.remove(*name);
    }
    Some(value)
}
