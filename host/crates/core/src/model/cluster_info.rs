//! The cluster's version and API versions, as a plugin's `cluster` function returns them.
//!
//! They take the form of one object that no API server has. So a read of them is tracked, shown by
//! `why` and saved in a case like any other read.

use std::collections::BTreeSet;

use serde_json::json;

use super::{GroupKind, Object, ObjectKey};
use crate::api::API_VERSION;

pub const KIND: &str = "ClusterInfo";
const NAME: &str = "cluster";

pub fn key() -> ObjectKey {
    ObjectKey::new(GroupKind::new(API_VERSION, KIND), "", NAME)
}

/// `unavailable` holds the API versions that are down and were never seen up, so that their kinds are
/// unknown.
pub fn object(
    version: &str,
    api_versions: &BTreeSet<String>,
    unavailable: &[String],
) -> anyhow::Result<Object> {
    let mut info = json!({
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"name": NAME},
        "version": version,
        "apiVersions": api_versions,
    });
    if !unavailable.is_empty() {
        info["unavailable"] = unavailable.into();
    }
    Object::parse(info)
}
