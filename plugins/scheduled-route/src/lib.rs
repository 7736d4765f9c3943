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
            let report = json!({"name": "report", "image": "registry.example/occupancy-report:1", "args": ["--route", route.number]});
            let job = json!({"spec": {"template": {"spec": {"restartPolicy": "OnFailure", "containers": [report]}}}});
            let spec = json!({"schedule": route.schedule, "concurrencyPolicy": "Forbid", "jobTemplate": job});
            response.add(json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": request.name()}, "spec": spec}));
        }
        // With no run to tell of, the status stays as it is, so the last run outlasts its CronJob.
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
