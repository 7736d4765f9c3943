//! Fills in the resource requests that a container leaves out.

use std::collections::BTreeMap;

use oarlock_sdk::{Policy, Result, Review, Value, Verdict, plugin};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The request for each resource.
    requests: BTreeMap<String, Quantity>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Quantity {
    Text(String),
    Number(f64),
}

impl Default for Config {
    fn default() -> Self {
        Self {
            requests: [("cpu", "100m"), ("memory", "128Mi")]
                .map(|(name, amount)| (name.into(), Quantity::Text(amount.into())))
                .into(),
        }
    }
}

// Not ReplicaSets: a Deployment whose ReplicaSet differs from its template makes new ones without end.
plugin!(Defaults {
    judges: [
        "pods",
        "deployments.apps",
        "statefulsets.apps",
        "daemonsets.apps",
        "jobs.batch",
        "cronjobs.batch"
    ],
    mutating: true,
    config: Config
});

impl Policy for Defaults {
    fn evaluate(review: &Review<Self>, verdict: &mut Verdict) -> Result<()> {
        let path = match review.kind() {
            // These cannot change once they exist.
            "Pod" | "Job" if review.operation() != "CREATE" => return Ok(()),
            "Pod" => "/spec",
            "CronJob" => "/spec/jobTemplate/spec/template/spec",
            _ => "/spec/template/spec",
        };
        let Some(mut object) = review.object::<Value>()? else {
            return Ok(());
        };
        // A new template would restart the Pods of a workload that is only being scaled or relabelled.
        if review
            .old_object::<Value>()?
            .is_some_and(|old| old.pointer(path) == object.pointer(path))
        {
            return Ok(());
        }
        let of_pod = object
            .pointer(&format!("{path}/resources"))
            .cloned()
            .unwrap_or_default();
        let sets = |resources: &Value, name: &str| {
            ["requests", "limits"]
                .iter()
                .any(|part| !resources[part][name].is_null())
        };
        for list in ["initContainers", "containers"] {
            let containers = object
                .pointer_mut(&format!("{path}/{list}"))
                .and_then(Value::as_array_mut);
            for container in containers.into_iter().flatten() {
                for (name, amount) in &review.config().requests {
                    // Kubernetes takes a limit as the request, and a default above it would be refused.
                    // So would containers that together ask for more than their Pod does.
                    if !sets(&container["resources"], name) && !sets(&of_pod, name) {
                        container["resources"]["requests"][name] = match amount {
                            Quantity::Text(text) => text.clone().into(),
                            Quantity::Number(number) => number.to_string().into(),
                        };
                    }
                }
            }
        }
        verdict.replace(object);
        Ok(())
    }
}
