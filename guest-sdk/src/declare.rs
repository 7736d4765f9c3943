//! The traits that record what a plugin has declared. The `plugin!` macro implements them.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::host::Target;

/// A plugin. [`plugin!`](crate::plugin) implements this.
pub trait Plugin: Sized + 'static {
    /// The type of the plugin's `spec.config`.
    type Config: DeserializeOwned;

    /// Returns the plugin's name, its version and the access that it asks for.
    fn describe() -> Value;
}

/// A plugin that has a parent. [`plugin!`](crate::plugin) implements this.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no parent",
    note = "add `parent` or `decorates` to `plugin!`"
)]
pub trait Parented: Plugin {
    /// The parent's type.
    type Parent: DeserializeOwned;
}

/// The plugin has declared children of the kind `K`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not declare `{K}` as a child",
    note = "add it to `children` in `plugin!`"
)]
pub trait Writes<K> {
    /// Returns the API version and kind of `K`, or `None` if `K` can hold any kind.
    #[doc(hidden)]
    fn known() -> Option<Known>;
}

/// Any plugin may add a `json!` value. The compiler cannot see its kind, so the host checks that
/// when the plugin runs.
impl<P> Writes<Value> for P {
    fn known() -> Option<Known> {
        None
    }
}

/// The plugin has declared that it reads the kind `K`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not declare that it reads `{K}`",
    note = "add it to `reads` in `plugin!`"
)]
pub trait Reads<K> {
    #[doc(hidden)]
    fn known() -> Known;
}

/// The plugin has declared that it patches the kind `K`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not declare that it patches `{K}`",
    note = "add it to `patches` in `plugin!`"
)]
pub trait Patches<K> {
    #[doc(hidden)]
    fn known() -> Known;
}

/// The API version and kind of a Rust type that is named in `plugin!`.
#[allow(missing_docs)]
pub struct Known {
    pub api_version: String,
    pub kind: String,
}

impl Known {
    /// Whether `target` has this group and kind. The version is ignored.
    pub(crate) fn matches(&self, target: &Target) -> bool {
        self.kind == target.kind && group(&self.api_version) == group(&target.api_version)
    }
}

/// Returns the group of an API version, or `None` for the core group.
fn group(api_version: &str) -> Option<&str> {
    api_version.rsplit_once('/').map(|(group, _)| group)
}
