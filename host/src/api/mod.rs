//! What users write and store: the `WasmController` resource, and what a plugin's `describe` returns.

mod controller;
mod description;
mod status;
mod units;

pub use controller::*;
pub use description::Description;
pub use status::*;
pub use units::{Bytes, Period};

/// The API group of Oarlock's own kinds.
pub const GROUP: &str = "oarlock.dev";
pub const API_VERSION: &str = "oarlock.dev/v1alpha1";

/// Oarlock's CustomResourceDefinitions.
pub fn crds() -> Vec<serde_json::Value> {
    use kube::CustomResourceExt;
    vec![serde_json::json!(WasmController::crd())]
}
