//! Whether an object is ready. docs/readiness.md has each kind's rule, and where it differs from kstatus.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{GroupKind, fields::items, text};

/// How long a custom resource's controller gets to write a first status. Some kinds never get one.
const FIRST_STATUS: SignedDuration = SignedDuration::from_secs(30);
/// How long a new Pod may be unschedulable before it counts as failed, as in kstatus.
const SCHEDULING: SignedDuration = SignedDuration::from_secs(15);
const LONGEST_CAUSE: usize = 1024;
const GATEWAY: &str = "gateway.networking.k8s.io";

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Ready,
    Progressing,
    /// Like `Progressing`, and a person would want to know what it is waiting for.
    Waiting(Box<str>),
    /// A Job that has been told not to run. It keeps no parent from being ready, but has not done its work.
    Suspended,
    /// It will not become ready by waiting.
    Failed(Box<str>),
}

/// The time after an object's creation during which it is taken to be waiting, whatever its [`Health`].
#[derive(Clone, Debug)]
pub struct Grace {
    pub until: Timestamp,
    pub cause: Box<str>,
}

impl Grace {
    /// For a custom kind, it applies only if that kind has a status subresource.
    pub fn of(kind: &GroupKind, object: &Value) -> Option<Self> {
        let status = &object["status"];
        let (length, cause) = if kind.is_pod() {
            (SCHEDULING, unschedulable(status)?)
        } else if !kind.is_built_in() && status.as_object().is_none_or(|fields| fields.is_empty()) {
            (
                FIRST_STATUS,
                "its controller has not written a status yet".into(),
            )
        } else {
            return None;
        };
        let created: Timestamp = object["metadata"]["creationTimestamp"]
            .as_str()?
            .parse()
            .ok()?;
        Some(Self {
            until: created.checked_add(length).ok()?,
            cause,
        })
    }
}

impl Health {
    pub fn of(kind: &GroupKind, object: &Value) -> Self {
        if !object["metadata"]["deletionTimestamp"].is_null()
            || is_outdated(&object["status"], object)
        {
            return Self::Progressing;
        }
        rule(kind).unwrap_or(by_conditions)(object)
    }

    /// Whether an object of this kind is ready as soon as it is written. A custom kind never is:
    /// its controller may be about to report a `Ready` condition.
    pub fn is_immediate(kind: &GroupKind) -> bool {
        kind.is_built_in() && rule(kind).is_none()
    }

    fn when(ready: bool) -> Self {
        if ready {
            Self::Ready
        } else {
            Self::Progressing
        }
    }
}

type Rule = fn(&Value) -> Health;

fn rule(kind: &GroupKind) -> Option<Rule> {
    Some(match (&*kind.group, &*kind.kind) {
        ("apps", "Deployment") => deployment,
        ("apps", "StatefulSet") => stateful_set,
        ("apps", "DaemonSet") => daemon_set,
        ("apps", "ReplicaSet") | ("", "ReplicationController") => replica_set,
        ("batch", "Job") => job,
        ("", "Pod") => pod,
        ("", "PersistentVolumeClaim") => claim,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => definition,
        ("apiregistration.k8s.io", "APIService") => |object| by_condition(object, "Available"),
        ("snapshot.storage.k8s.io", "VolumeSnapshot" | "VolumeSnapshotContent") => snapshot,
        (GATEWAY, "Gateway") => |object| unless_silent(object, by_condition(object, "Programmed")),
        (GATEWAY, "GatewayClass") => {
            |object| unless_silent(object, by_condition(object, "Accepted"))
        }
        (GATEWAY, kind) if kind.ends_with("Route") => route,
        _ => return None,
    })
}

/// Whether a status or a condition says that it is about an earlier generation of the object.
fn is_outdated(report: &Value, object: &Value) -> bool {
    let generations = report["observedGeneration"]
        .as_i64()
        .zip(object["metadata"]["generation"].as_i64());
    generations.is_some_and(|(observed, current)| observed < current)
}

fn find<'a>(status: &'a Value, name: &str) -> Option<&'a Value> {
    items(&status["conditions"]).find(|condition| condition["type"] == name)
}

fn condition<'a>(status: &'a Value, name: &str, value: &str) -> Option<&'a Value> {
    find(status, name).filter(|condition| condition["status"] == value)
}

fn cause(report: &Value) -> Box<str> {
    let words = ["message", "reason"]
        .iter()
        .find_map(|field| report[field].as_str().filter(|text| !text.is_empty()));
    text::clipped(words.unwrap_or("it gives no reason"), LONGEST_CAUSE).into()
}

/// A custom resource with no status at all is left to its [`Grace`].
fn unless_silent(object: &Value, health: Health) -> Health {
    if object["status"].is_null() {
        Health::Ready
    } else {
        health
    }
}

fn by_condition(object: &Value, name: &str) -> Health {
    match find(&object["status"], name).filter(|condition| !is_outdated(condition, object)) {
        None => Health::Progressing,
        Some(condition) if condition["status"] == "True" => Health::Ready,
        Some(condition) => {
            Health::Waiting(format!("it is not {name}: {}", cause(condition)).into())
        }
    }
}

fn replicas(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

fn all_at(wanted: i64, status: &Value, counts: &[&str]) -> bool {
    !status["observedGeneration"].is_null()
        && counts
            .iter()
            .all(|count| status[count].as_i64().unwrap_or(0) == wanted)
}

fn deployment(object: &Value) -> Health {
    let status = &object["status"];
    if let Some(stuck) =
        find(status, "Progressing").filter(|it| it["reason"] == "ProgressDeadlineExceeded")
    {
        return Health::Failed(cause(stuck));
    }
    if all_at(
        replicas(object),
        status,
        &[
            "replicas",
            "updatedReplicas",
            "readyReplicas",
            "availableReplicas",
        ],
    ) {
        return Health::Ready;
    }
    if object["spec"]["paused"] == true {
        return Health::Waiting("it is paused".into());
    }
    replica_failure(status).unwrap_or(Health::Progressing)
}

/// Pods cannot be made, as when a quota or Pod Security refuses them.
fn replica_failure(status: &Value) -> Option<Health> {
    condition(status, "ReplicaFailure", "True").map(|failure| Health::Waiting(cause(failure)))
}

fn replica_set(object: &Value) -> Health {
    let status = &object["status"];
    replica_failure(status).unwrap_or(Health::when(all_at(
        replicas(object),
        status,
        &["replicas", "availableReplicas"],
    )))
}

fn stateful_set(object: &Value) -> Health {
    let status = &object["status"];
    let strategy = &object["spec"]["updateStrategy"];
    let to_update = replicas(object) - strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
    let updated = strategy["type"] == "OnDelete"
        || status["updatedReplicas"].as_i64().unwrap_or(0) >= to_update;
    Health::when(updated && all_at(replicas(object), status, &["replicas", "readyReplicas"]))
}

fn daemon_set(object: &Value) -> Health {
    let status = &object["status"];
    let wanted = status["desiredNumberScheduled"].as_i64().unwrap_or(0);
    Health::when(all_at(
        wanted,
        status,
        &["updatedNumberScheduled", "numberReady", "numberAvailable"],
    ))
}

fn job(object: &Value) -> Health {
    let status = &object["status"];
    if let Some(failure) = condition(status, "Failed", "True") {
        Health::Failed(cause(failure))
    } else if condition(status, "Complete", "True").is_some() {
        Health::Ready
    } else if object["spec"]["suspend"] != true {
        Health::Progressing
    } else if condition(status, "Suspended", "True").is_some() {
        Health::Suspended
    } else {
        Health::Waiting("it is being suspended".into())
    }
}

fn unschedulable(status: &Value) -> Option<Box<str>> {
    let refusal =
        condition(status, "PodScheduled", "False").filter(|it| it["reason"] == "Unschedulable")?;
    Some(format!("it is unschedulable: {}", cause(refusal)).into())
}

fn pod(object: &Value) -> Health {
    let status = &object["status"];
    match status["phase"].as_str() {
        Some("Succeeded") => return Health::Ready,
        Some("Failed") => return Health::Failed(cause(status)),
        _ => {}
    }
    let waiting = |list: &str| items(&status[list]).map(|container| &container["state"]["waiting"]);
    if let Some(crashing) =
        waiting("containerStatuses").find(|state| state["reason"] == "CrashLoopBackOff")
    {
        return Health::Failed(cause(crashing));
    }
    if condition(status, "Ready", "True").is_some() {
        return Health::Ready;
    }
    if let Some(cause) = unschedulable(status) {
        return Health::Failed(cause);
    }
    if let Some(gated) = condition(status, "PodScheduled", "False") {
        return Health::Waiting(cause(gated));
    }
    // A container that is only starting has a reason and no message.
    let mut containers = waiting("initContainerStatuses").chain(waiting("containerStatuses"));
    containers
        .find(|state| state["message"].is_string())
        .map_or(Health::Progressing, |state| Health::Waiting(cause(state)))
}

fn claim(object: &Value) -> Health {
    match object["status"]["phase"].as_str() {
        Some("Lost") => Health::Failed("its volume is lost".into()),
        phase => Health::when(phase == Some("Bound")),
    }
}

fn definition(object: &Value) -> Health {
    let status = &object["status"];
    let unestablished =
        condition(status, "Established", "False").filter(|it| it["reason"] != "Installing");
    match condition(status, "NamesAccepted", "False").or(unestablished) {
        Some(refusal) => Health::Failed(cause(refusal)),
        None => Health::when(condition(status, "Established", "True").is_some()),
    }
}

fn snapshot(object: &Value) -> Health {
    let status = &object["status"];
    // The snapshot controller tries again after an error.
    if status["readyToUse"] != true && status["error"].is_object() {
        return Health::Waiting(cause(&status["error"]));
    }
    unless_silent(object, Health::when(status["readyToUse"] == true))
}

/// A route has conditions for each Gateway that it attaches to.
fn route(object: &Value) -> Health {
    for gateway in items(&object["status"]["parents"]) {
        for condition in ["Accepted", "ResolvedRefs"]
            .iter()
            .filter_map(|name| find(gateway, name))
        {
            if is_outdated(condition, object) {
                return Health::Progressing;
            }
            if condition["status"] != "True" {
                return Health::Waiting(cause(condition));
            }
        }
    }
    Health::Ready
}

fn by_conditions(object: &Value) -> Health {
    let status = &object["status"];
    if let Some(stalled) = condition(status, "Stalled", "True") {
        return if is_outdated(stalled, object) {
            Health::Progressing
        } else {
            Health::Failed(cause(stalled))
        };
    }
    let is_ready = find(status, "Ready")
        .is_none_or(|ready| ready["status"] == "True" && !is_outdated(ready, object));
    Health::when(is_ready && condition(status, "Reconciling", "True").is_none())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Health::*, *};

    #[test]
    fn each_kind_is_judged_by_its_own_convention() {
        let has = |name: &str, status: &str| json!({"conditions": [{"type": name, "status": status, "reason": "Why"}]});
        let had = |name: &str| json!({"conditions": [{"type": name, "status": "True", "observedGeneration": 4}]});
        let rolled = |seen: i64, total: i64| json!({"observedGeneration": seen, "replicas": total, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2});
        let pulling =
            json!({"containerStatuses": [{"state": {"waiting": {"message": "no such image"}}}]});
        let gateway = "gateway.networking.k8s.io/v1";
        let snapshot = "snapshot.storage.k8s.io/v1";
        for (api_version, kind, status, expected) in [
            ("apps/v1", "Deployment", json!({}), Progressing),
            ("apps/v1", "Deployment", rolled(5, 2), Ready),
            ("apps/v1", "Deployment", rolled(4, 2), Progressing),
            ("apps/v1", "Deployment", rolled(5, 3), Progressing),
            (
                "apps/v1",
                "Deployment",
                has("ReplicaFailure", "True"),
                Waiting("Why".into()),
            ),
            ("apps/v1", "StatefulSet", rolled(5, 2), Ready),
            (
                "apps/v1",
                "DaemonSet",
                json!({"desiredNumberScheduled": 0}),
                Progressing,
            ),
            ("batch/v1", "Job", has("Complete", "True"), Ready),
            (
                "batch/v1",
                "Job",
                has("Failed", "True"),
                Failed("Why".into()),
            ),
            ("v1", "Pod", json!({"phase": "Succeeded"}), Ready),
            ("v1", "Pod", has("Ready", "False"), Progressing),
            ("v1", "Pod", pulling, Waiting("no such image".into())),
            (
                "v1",
                "PersistentVolumeClaim",
                json!({"phase": "Pending"}),
                Progressing,
            ),
            (
                "apiextensions.k8s.io/v1",
                "CustomResourceDefinition",
                has("Established", "True"),
                Ready,
            ),
            (
                "apiextensions.k8s.io/v1",
                "CustomResourceDefinition",
                has("Established", "False"),
                Failed("Why".into()),
            ),
            (
                "apiregistration.k8s.io/v1",
                "APIService",
                has("Available", "False"),
                Waiting("it is not Available: Why".into()),
            ),
            ("v1", "ConfigMap", Value::Null, Ready),
            (
                snapshot,
                "VolumeSnapshot",
                json!({"readyToUse": false}),
                Progressing,
            ),
            (
                snapshot,
                "VolumeSnapshotContent",
                json!({"error": {"message": "full"}}),
                Waiting("full".into()),
            ),
            (
                snapshot,
                "VolumeSnapshot",
                json!({"readyToUse": true}),
                Ready,
            ),
            (gateway, "Gateway", has("Accepted", "True"), Progressing),
            (gateway, "Gateway", had("Programmed"), Progressing),
            (gateway, "Gateway", has("Programmed", "True"), Ready),
            (
                gateway,
                "HTTPRoute",
                json!({"parents": [has("ResolvedRefs", "False")]}),
                Waiting("Why".into()),
            ),
            (
                "x.example/v1",
                "Thing",
                has("Ready", "Unknown"),
                Progressing,
            ),
            (
                "x.example/v1",
                "Thing",
                has("Stalled", "True"),
                Failed("Why".into()),
            ),
            ("x.example/v1", "Thing", had("Ready"), Progressing),
            ("x.example/v1", "Thing", had("Stalled"), Progressing),
        ] {
            let object =
                json!({"metadata": {"generation": 5}, "spec": {"replicas": 2}, "status": status});
            assert_eq!(
                Health::of(&GroupKind::new(api_version, kind), &object),
                expected,
                "{kind} {status}"
            );
        }
    }

    #[test]
    fn an_object_that_is_being_deleted_is_not_ready() {
        let object = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
        assert_eq!(
            Health::of(&GroupKind::new("v1", "ConfigMap"), &object),
            Progressing
        );
    }
}
