//! Each active bus route gets a CronJob for its occupancy report.

use k8s_openapi::api::batch::v1::CronJob;
use oarlock_sdk::{Reconcile, Request, Response, Result, json, plugin};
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

plugin!(Routes {
    parent: BusRoute,
    children: [CronJob]
});

impl Reconcile for Routes {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        let route = &request.parent().spec;
        if route.active {
            let container = json!({
                "name": "report",
                "image": "registry.example/occupancy-report:1",
                "args": ["--route", route.number],
            });
            let pod = json!({"restartPolicy": "OnFailure", "containers": [container]});
            response.add(json!({
                "apiVersion": "batch/v1",
                "kind": "CronJob",
                "metadata": {"name": request.name()},
                "spec": {
                    "schedule": route.schedule,
                    "concurrencyPolicy": "Forbid",
                    "jobTemplate": {"spec": {"template": {"spec": pod}}},
                },
            }));
        }

        // The status is set only when there is a run to report. Otherwise the host leaves it as it
        // is, so the time of the last run survives the deletion of the CronJob.
        let observed = request
            .child::<CronJob>(request.name())
            .map(|job| job.object())
            .transpose()?;
        if let Some(time) = observed.and_then(|job| job.status?.last_schedule_time) {
            response.set_status(BusRouteStatus {
                last_run: Some(time.0.to_string()),
            });
        }
        Ok(())
    }
}
