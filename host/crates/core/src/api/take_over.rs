//! What a `WasmController` may take from the controller that served its parents before. The doc
//! comments on the fields are the CRD's descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!has(self.fieldManagers) || self.fieldManagers.all(name, !name.startsWith('oarlock'))",
        "message": "Oarlock's own field managers cannot be taken over",
    },
    {
        "rule": "!has(self.finalizers) || self.finalizers.all(name, !name.contains('oarlock.dev/'))",
        "message": "Oarlock's own finalizers cannot be taken over",
    },
]))]
pub struct TakeOver {
    /// The old controller's field managers. The host adopts an object that one of them has written, if the object
    /// has no controller ownerReference or has one to the parent. The host then owns those managers' fields.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(min = 1, max = 128)))]
    pub field_managers: Vec<String>,
    /// The old parents' kinds, each as KIND.GROUP. The host adopts an object whose controller ownerReference is to
    /// such a kind, and removes the object's ownerReferences to these kinds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(min = 1, max = 317)))]
    pub owners: Vec<String>,
    /// The old controller's finalizers. The host removes these finalizers from parents and from their children.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(min = 1, max = 317)))]
    pub finalizers: Vec<String>,
}
