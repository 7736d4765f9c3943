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

// ReplicaSets are left out on purpose. If a ReplicaSet differs from its Deployment's template, the
// Deployment keeps creating new ones.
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
            // The resources of a Pod or a Job cannot be changed by an ordinary update.
            "Pod" | "Job" if review.operation() != "CREATE" => return Ok(()),
            "Pod" => "/spec",
            "CronJob" => "/spec/jobTemplate/spec/template/spec",
            _ => "/spec/template/spec",
        };
        let Some(mut object) = review.object::<Value>()? else {
            return Ok(());
        };

        // Leave an unchanged Pod template alone. Adding defaults to it would restart the Pods of a
        // workload that is only being scaled or relabelled.
        if review
            .old_object::<Value>()?
            .is_some_and(|old| old.pointer(path) == object.pointer(path))
        {
            return Ok(());
        }

        let pod_resources = object
            .pointer(&format!("{path}/resources"))
            .cloned()
            .unwrap_or_default();
        for list in ["initContainers", "containers"] {
            let containers = object
                .pointer_mut(&format!("{path}/{list}"))
                .and_then(Value::as_array_mut);
            for container in containers.into_iter().flatten() {
                for (name, amount) in &review.config().requests {
                    // If there is a limit, Kubernetes uses it as the request, and would refuse a
                    // default above it. If the Pod sets the resource, Kubernetes would refuse
                    // containers that together ask for more.
                    if !has_request_or_limit(&container["resources"], name)
                        && !has_request_or_limit(&pod_resources, name)
                    {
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

fn has_request_or_limit(resources: &Value, name: &str) -> bool {
    !resources["requests"][name].is_null() || !resources["limits"][name].is_null()
}
