//! The formats that users write: the `WasmController` and `WasmPolicy` resources, and what a
//! plugin's `describe` function returns.
//!
//! On a type that derives `JsonSchema`, doc comments become the descriptions in the CRDs, so users
//! see them in `kubectl explain`.

mod anchor;
mod controller;
mod description;
mod endpoint;
mod exception;
mod patch;
mod policy;
mod record;
mod rollout;
mod source;
mod status;
mod take_over;
mod team;
mod units;

pub use anchor::Anchor;
pub use controller::*;
pub use description::{Description, compile_schema, schema_of};
pub use endpoint::*;
pub use exception::Exception;
pub use patch::{OnRelease, PatchRule};
pub use policy::*;
pub use record::*;
pub use rollout::*;
pub use source::*;
pub use status::*;
pub use take_over::TakeOver;
pub use team::*;
pub use units::{Bytes, Period};

/// The API group of Oarlock's own kinds.
pub const GROUP: &str = "oarlock.dev";
pub const API_VERSION: &str = "oarlock.dev/v1alpha1";

/// Oarlock's CustomResourceDefinitions.
pub fn crds() -> Vec<serde_json::Value> {
    use kube::CustomResourceExt;
    vec![
        serde_json::json!(WasmController::crd()),
        serde_json::json!(WasmPolicy::crd()),
        serde_json::json!(WasmRollout::crd()),
        serde_json::json!(WasmPreview::crd()),
        serde_json::json!(Anchor::crd()),
        serde_json::json!(ExternalRecord::crd()),
        serde_json::json!(PatchRecord::crd()),
    ]
}
