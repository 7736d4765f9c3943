//! The Pod Security Standards of Kubernetes up to 1.37, for Pods and for the Pod templates of workloads.

mod baseline;
mod pod;
mod restricted;
mod rules;

use oarlock_sdk::{Action, Policy, Result, Review, Value, Verdict, plugin};
use pod::{Field, Pod};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The standard to hold Pods to.
    #[serde(default)]
    level: Level,
    /// The Kubernetes version whose definition of the standard applies, up to v1.37. The default is latest.
    #[serde(default)]
    #[schemars(pattern(r"^(latest|v1\.([12]?[0-9]|3[0-7]))$"))]
    version: Option<String>,
    /// What is not judged.
    #[serde(default)]
    exemptions: Exemptions,
}

impl Config {
    /// The minor version of Kubernetes 1.
    fn minor(&self) -> u32 {
        let minor = self.version.as_ref().and_then(|it| it.strip_prefix("v1."));
        minor.and_then(|it| it.parse().ok()).unwrap_or(u32::MAX)
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Exemptions {
    /// Requests by these users. A child's user is oarlock/CONTROLLER.
    usernames: Vec<String>,
    /// Pods with one of these as their runtimeClassName.
    runtime_classes: Vec<String>,
    /// Objects in these namespaces.
    namespaces: Vec<String>,
}

impl Exemptions {
    fn cover(&self, request: &Value, pod: &Value) -> bool {
        let has = |names: &[String], value: &Value| names.iter().any(|name| value == name);
        has(&self.usernames, &request["userInfo"]["username"])
            || has(&self.runtime_classes, &pod["spec"]["runtimeClassName"])
            || has(&self.namespaces, &request["namespace"])
    }
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Level {
    #[default]
    Baseline,
    Restricted,
}

plugin!(PodSecurity {
    judges: [
        "pods",
        "pods/ephemeralcontainers",
        "podtemplates",
        "replicationcontrollers",
        "deployments.apps",
        "replicasets.apps",
        "statefulsets.apps",
        "daemonsets.apps",
        "jobs.batch",
        "cronjobs.batch",
    ],
    rules: rules::ALL,
    config: Config,
});

impl Policy for PodSecurity {
    fn evaluate(review: &Review<Self>, verdict: &mut Verdict) -> Result<()> {
        let Some(object) = review.object::<Value>()? else {
            return Ok(());
        };
        let path: &[&str] = match review.kind() {
            "Pod" => &[],
            "PodTemplate" => &["template"],
            "CronJob" => &["spec", "jobTemplate", "spec", "template"],
            _ => &["spec", "template"],
        };
        let config = review.config();
        let new_template = path.iter().fold(&object, |field, name| &field[name]);
        if config.exemptions.cover(review.attributes(), new_template) {
            return Ok(());
        }

        let violations = |object: &Value| {
            let mut pod = Pod::new(
                path.iter()
                    .fold(Field::root(object), |field, name| field.get(name)),
                config.minor(),
            );
            baseline::check(&mut pod);
            if config.level == Level::Restricted {
                restricted::check(&mut pod);
            }
            pod.violations
        };

        let found = violations(&object);
        if !found.is_empty()
            && let Some(old) = review.old_object::<Value>()?
        {
            let old_template = path.iter().fold(&old, |field, name| &field[name]);
            // The host uses such a name when it reviews a child that a reconciler wants to write.
            let is_child = review.attributes()["userInfo"]["username"]
                .as_str()
                .is_some_and(|user| user.starts_with("oarlock/"));
            let is_unchanged = match review.kind() {
                // As in Kubernetes, an existing Pod may be relabelled, but may not get new
                // containers or images.
                "Pod" => images(&old) == images(&object),
                // A child's manifest lacks the defaults that the API server added to the stored
                // object, so the two cannot be compared for equality.
                _ if is_child => is_subset(new_template, old_template) && found == violations(&old),
                _ => new_template == old_template,
            };
            // A workload that predates the policy can still be scaled, relabelled and shut down.
            if is_unchanged {
                return Ok(());
            }
        }

        for violation in found {
            verdict.report(
                violation.rule,
                Action::Deny,
                violation.path,
                violation.message,
            );
        }
        Ok(())
    }
}

/// Whether every field of `manifest` has the same value in `stored`, which may have more fields.
/// `resources` are not compared, because the API server normalizes quantities and no standard is
/// about them.
fn is_subset(manifest: &Value, stored: &Value) -> bool {
    match manifest {
        Value::Object(fields) => fields
            .iter()
            .all(|(name, value)| name == "resources" || is_subset(value, &stored[name])),
        Value::Array(items) => {
            stored.as_array().map_or(0, Vec::len) == items.len()
                && items
                    .iter()
                    .enumerate()
                    .all(|(index, item)| is_subset(item, &stored[index]))
        }
        _ => {
            // The API server omits many fields whose value is false, empty or zero.
            manifest == stored
                || (stored.is_null() && (*manifest == false || *manifest == "" || *manifest == 0))
        }
    }
}

fn images(pod: &Value) -> [Vec<&Value>; 3] {
    pod::CONTAINER_LISTS.map(|list| {
        pod["spec"][list]
            .as_array()
            .into_iter()
            .flatten()
            .map(|container| &container["image"])
            .collect()
    })
}

#[cfg(test)]
mod tests {
    use oarlock_sdk::{json, testing::Trial};

    use super::*;

    #[test]
    fn a_running_pod_may_be_relabelled_but_not_given_another_image() {
        let pod = |image| json!({"apiVersion": "v1", "kind": "Pod", "spec": {"hostPID": true, "containers": [{"image": image}]}});
        assert_eq!(
            Trial::<PodSecurity>::update(pod("a"), pod("a"))
                .evaluate()
                .unwrap()
                .reports(),
            []
        );
        assert_eq!(
            Trial::<PodSecurity>::update(pod("a"), pod("b"))
                .evaluate()
                .unwrap()
                .reports()[0]
                .field,
            "spec.hostPID"
        );
    }
}
