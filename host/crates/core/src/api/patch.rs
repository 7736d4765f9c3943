//! The rules for patches in a WasmController's spec. The doc comments here are the CRD's field descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    LabelSelector, ReadRule,
    controller::{API_VERSION_PATTERN, KIND_PATTERN, POINTER_PATTERN, is_default},
};

/// Fields that the plugin may set on objects that are someone else's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!self.apiVersion.startsWith('oarlock.dev/')", "message": "Oarlock's own kinds cannot be patched"},
]))]
pub struct PatchRule {
    /// The group and version in which the objects are patched.
    #[schemars(length(max = 317), pattern(API_VERSION_PATTERN))]
    pub api_version: String,
    /// The objects' kind.
    #[schemars(length(max = 63), pattern(KIND_PATTERN))]
    pub kind: String,
    /// Globs for the namespaces that the objects may be in. The default is ".", the parent's namespace. kube-* and the
    /// host's namespace must be named literally.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Globs for the names that the objects may have. The default is every name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// Only objects with these labels.
    #[serde(default, skip_serializing_if = "LabelSelector::is_empty")]
    pub selector: LabelSelector,
    /// JSON Pointers to the fields that the plugin may set, with all that is below them. A * matches any key, and any
    /// item of a list. Of the metadata, only labels and annotations can be patched.
    #[schemars(
        length(min = 1, max = 64),
        inner(length(max = 1024), pattern(POINTER_PATTERN))
    )]
    pub fields: Vec<String>,
    /// What becomes of a field when its patch leaves the plugin's response, or the parent goes. Restore puts back the
    /// earlier value, Remove removes the field, and Keep leaves it. A field that someone has changed since is always
    /// left. The default is Restore.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_release: OnRelease,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnRelease {
    #[default]
    Restore,
    Remove,
    Keep,
}

impl PatchRule {
    /// Whether it allows the field at this JSON Pointer, or a field within that.
    pub fn reaches(&self, pointer: &str) -> bool {
        let overlaps = |field: &String| {
            let mut tokens = field.split('/').zip(pointer.split('/'));
            tokens.all(|(granted, token)| granted == "*" || granted == token)
        };
        self.fields.iter().any(overlaps)
    }

    /// The objects that the host watches for this rule. The plugin is not shown them.
    pub fn targets(&self) -> ReadRule {
        ReadRule {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            namespaces: self.namespaces.clone(),
            names: self.names.clone(),
            selector: self.selector.clone(),
        }
    }
}
