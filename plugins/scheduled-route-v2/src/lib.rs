//! The next version of scheduled-route. Its BusRoute has a v2, which renames two fields, moves the
//! schedule into `report`, and adds a time zone.

mod v1;

use k8s_openapi::api::batch::v1::CronJob;
use oarlock_sdk::{Convert, Reconcile, Request, Response, Result, Value, json, plugin};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "examples.oarlock.dev",
    version = "v2",
    kind = "BusRoute",
    namespaced,
    status = "BusRouteStatus"
)]
#[kube(
    printcolumn = r#"{"name":"Last-Run","type":"date","jsonPath":".status.report.lastStarted"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct BusRouteSpec {
    /// The route's public number.
    line: String,
    /// Whether buses run on it.
    in_service: bool,
    /// The occupancy report.
    report: Report,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// When it is made, in cron format.
    schedule: String,
    /// The time zone of the schedule, such as Europe/Oslo. The default is the cluster's.
    time_zone: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BusRouteStatus {
    /// How the occupancy report is going.
    report: Option<ReportStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReportStatus {
    /// When one was last started.
    last_started: Option<String>,
}

plugin!(Routes {
    name: "scheduled-route",
    parent: BusRoute,
    versions: [v1::BusRoute],
    converter: true,
    children: [CronJob]
});

impl Convert for Routes {
    fn convert(mut route: Value, api_version: &str, _: &Value) -> Result<Value> {
        if api_version.ends_with("/v2") {
            v1::to_v2(&mut route);
        } else {
            v1::from_v2(&mut route);
        }
        Ok(route)
    }
}

impl Reconcile for Routes {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        let route = &request.parent().spec;
        if route.in_service {
            response.add(report_job(request.name(), route));
        }

        if let Some(job) = request.child::<CronJob>(request.name())
            && let Some(time) = job.object()?.status.and_then(|it| it.last_schedule_time)
        {
            let last_started = Some(time.0.to_string());
            response.set_status(BusRouteStatus {
                report: Some(ReportStatus { last_started }),
            });
        }
        Ok(())
    }
}

fn report_job(name: &str, route: &BusRouteSpec) -> Value {
    let container = json!({
        "name": "report",
        "image": "registry.example/occupancy-report:1",
        "args": ["--route", route.line],
    });
    let pod = json!({"restartPolicy": "OnFailure", "containers": [container]});
    json!({
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": name},
        "spec": {
            "schedule": route.report.schedule,
            "timeZone": route.report.time_zone,
            "concurrencyPolicy": "Forbid",
            "jobTemplate": {"spec": {"template": {"spec": pod}}},
        },
    })
}
