//! The `Anchor`, an empty object that shows how its owner is being deleted.
//!
//! The only trace that `--cascade=orphan` leaves is that the parent's dependents lose their
//! ownerReferences. So a parent that has clean-up and no owned child is given an Anchor to own.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// It has no fields.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "oarlock.dev",
    version = "v1alpha1",
    kind = "Anchor",
    namespaced,
    doc = "Made by the host for a parent that owns nothing else, so that the host can tell whether the parent was deleted with --cascade=orphan."
)]
pub struct AnchorSpec {}
