//! The first version of BusRoute, which is still served, and how it maps to the second.

use oarlock_sdk::{Value, move_field};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "examples.oarlock.dev",
    version = "v1",
    kind = "BusRoute",
    namespaced,
    status = "BusRouteStatus"
)]
#[kube(printcolumn = r#"{"name":"Last-Run","type":"date","jsonPath":".status.lastRun"}"#)]
pub struct BusRouteSpec {
    /// The route's public number.
    number: String,
    /// Whether buses run on it.
    active: bool,
    /// When the report is made, in cron format.
    schedule: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BusRouteStatus {
    /// When a report was last started.
    last_run: Option<String>,
}

/// Each field's place in v1 and in v2. v1 has no time zone, so there it is kept in an annotation.
const PLACES: [(&[&str], &[&str]); 5] = [
    (&["spec", "number"], &["spec", "line"]),
    (&["spec", "active"], &["spec", "inService"]),
    (&["spec", "schedule"], &["spec", "report", "schedule"]),
    (
        &["metadata", "annotations", "examples.oarlock.dev/time-zone"],
        &["spec", "report", "timeZone"],
    ),
    (&["status", "lastRun"], &["status", "report", "lastStarted"]),
];

pub fn to_v2(route: &mut Value) {
    for (in_v1, in_v2) in PLACES {
        move_field(route, in_v1, in_v2);
    }
}

pub fn from_v2(route: &mut Value) {
    for (in_v1, in_v2) in PLACES {
        move_field(route, in_v2, in_v1);
    }
}
