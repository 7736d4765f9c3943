//! The Pod Security Standards of Kubernetes 1.34, for Pods and for the Pod templates of workloads.

mod baseline;
mod pod;
mod restricted;

use oarlock_sdk::{Policy, Result, Review, Value, Verdict, plugin};
use pod::{Field, Pod};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The standard to hold Pods to.
    #[serde(default)]
    level: Level,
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
    config: Config,
});

impl Policy for PodSecurity {
    fn evaluate(review: &Review<Self>, verdict: &mut Verdict) -> Result<()> {
        let Some(object) = review.object::<Value>()? else { return Ok(()) };
        let path: &[&str] = match review.kind() {
            "Pod" => &[],
            "PodTemplate" => &["template"],
            "CronJob" => &["spec", "jobTemplate", "spec", "template"],
            _ => &["spec", "template"],
        };
        // As in Kubernetes, a Pod that runs already may be relabelled; it may not get new containers.
        if review.kind() == "Pod"
            && review.old_object::<Value>()?.is_some_and(|old| images(&old) == images(&object))
        {
            return Ok(());
        }
        let mut pod =
            Pod::new(path.iter().fold(Field::root(&object), |field, name| field.get(name)), verdict);
        baseline::check(&mut pod);
        if review.config().level == Level::Restricted {
            restricted::check(&mut pod);
        }
        Ok(())
    }
}

fn images(pod: &Value) -> [Vec<&Value>; 3] {
    pod::CONTAINER_LISTS.map(|list| {
        pod["spec"][list].as_array().into_iter().flatten().map(|container| &container["image"]).collect()
    })
}

#[cfg(test)]
mod tests {
    use oarlock_sdk::{json, testing::Trial};

    use super::*;

    #[test]
    fn a_running_pod_may_be_relabelled_but_not_given_another_image() {
        let pod = |image| json!({"apiVersion": "v1", "kind": "Pod", "spec": {"hostPID": true, "containers": [{"image": image}]}});
        assert_eq!(Trial::<PodSecurity>::update(pod("a"), pod("a")).evaluate().unwrap().denials(), []);
        assert_eq!(
            Trial::<PodSecurity>::update(pod("a"), pod("b")).evaluate().unwrap().denials()[0].field(),
            "spec.hostPID"
        );
    }
}
