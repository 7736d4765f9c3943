//! Decides whether an object is ready. docs/reference/readiness.md gives each kind's rule, and says where it
//! differs from kstatus. To support another kind, add it to `rule_for`, and any field of the spec that
//! it reads to `SPEC_FIELDS`.

use jiff::Timestamp;
use serde_json::Value;

use super::{GroupKind, fields::items, text};
use crate::timers::timers;

/// A message that is taken from an object's status is cut to this many bytes.
const LONGEST_CAUSE: usize = 1024;
const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";

/// Whether an observed object is ready, by the rule for its kind.
#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Ready,
    Progressing,
    /// Like `Progressing`, with a message that says what the object is waiting for.
    Waiting(Box<str>),
    /// A suspended Job. It does not keep its parent from being ready, but it has not succeeded.
    Suspended,
    /// The object will not become ready by waiting. The message says why.
    Failed(Box<str>),
}

/// A period after an object's creation during which it counts as waiting, whatever its [`Health`].
#[derive(Clone, Debug)]
pub struct Grace {
    pub until: Timestamp,
    pub cause: Box<str>,
}

impl Grace {
    /// The grace period of an unschedulable Pod, or of a custom resource that has no status yet.
    /// For a custom resource, the caller must apply it only if the kind has a status subresource.
    pub fn of(kind: &GroupKind, object: &Value) -> Option<Self> {
        let status = &object["status"];
        let (length, cause) = if kind.is_pod() {
            (timers().scheduling, unschedulable(status)?)
        } else if !kind.is_built_in() && has_no_status(object) {
            (
                timers().first_status,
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
    /// The fields of the spec that the rules in `rule_for` may read. No others are parsed for them.
    pub(super) const SPEC_FIELDS: [&str; 5] = [
        "replicas",
        "paused",
        "suspend",
        "updateStrategy",
        "parentRefs",
    ];

    pub(super) fn has_own_rule(kind: &GroupKind) -> bool {
        rule_for(kind).is_some()
    }

    pub fn of(kind: &GroupKind, object: &Value) -> Self {
        if !object["metadata"]["deletionTimestamp"].is_null()
            || is_outdated(&object["status"], object)
        {
            return Self::Progressing;
        }
        let rule = rule_for(kind).unwrap_or(by_standard_conditions);
        rule(object)
    }

    /// Whether an object of this kind is ready as soon as it is written. A custom kind never is:
    /// its controller may be about to report a `Ready` condition.
    pub fn is_immediate(kind: &GroupKind) -> bool {
        kind.is_built_in() && !Self::has_own_rule(kind)
    }

    fn ready_if(ready: bool) -> Self {
        if ready {
            Self::Ready
        } else {
            Self::Progressing
        }
    }
}

type Rule = fn(&Value) -> Health;

/// The readiness rule of a kind that has its own. Other kinds use `by_standard_conditions`.
fn rule_for(kind: &GroupKind) -> Option<Rule> {
    Some(match (&*kind.group, &*kind.kind) {
        ("apps", "Deployment") => deployment,
        ("apps", "StatefulSet") => stateful_set,
        ("apps", "DaemonSet") => daemon_set,
        ("apps", "ReplicaSet") | ("", "ReplicationController") => replica_set,
        ("batch", "Job") => job,
        ("", "Pod") => pod,
        ("", "PersistentVolumeClaim") => volume_claim,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => crd,
        ("apiregistration.k8s.io", "APIService") => |object| by_condition(object, "Available"),
        ("snapshot.storage.k8s.io", "VolumeSnapshot" | "VolumeSnapshotContent") => volume_snapshot,
        (GATEWAY_GROUP, "Gateway") => {
            |object| ready_if_no_status(object, by_condition(object, "Programmed"))
        }
        (GATEWAY_GROUP, "GatewayClass") => {
            |object| ready_if_no_status(object, by_condition(object, "Accepted"))
        }
        (GATEWAY_GROUP, kind) if kind.ends_with("Route") => route,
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

fn find_condition<'a>(status: &'a Value, name: &str) -> Option<&'a Value> {
    items(&status["conditions"]).find(|condition| condition["type"] == name)
}

/// The condition of the type `name`, if its status is `value`.
fn condition_with<'a>(status: &'a Value, name: &str, value: &str) -> Option<&'a Value> {
    find_condition(status, name).filter(|condition| condition["status"] == value)
}

/// The message of a condition, status or container state, or its reason if it has no message.
fn cause(report: &Value) -> Box<str> {
    let explanation = ["message", "reason"]
        .iter()
        .find_map(|field| report[field].as_str().filter(|text| !text.is_empty()));
    text::clipped(explanation.unwrap_or("it gives no reason"), LONGEST_CAUSE).into()
}

/// Whether the status is absent or empty.
fn has_no_status(object: &Value) -> bool {
    let status = object["status"].as_object();
    status.is_none_or(|fields| fields.is_empty())
}

/// Returns `health`, unless the object has no status. Such a custom resource counts as
/// ready, because its [`Grace`] already covers the wait for a first status.
fn ready_if_no_status(object: &Value, health: Health) -> Health {
    if has_no_status(object) {
        Health::Ready
    } else {
        health
    }
}

/// The rule for a kind that is ready when the condition `name` is true.
fn by_condition(object: &Value, name: &str) -> Health {
    match find_condition(&object["status"], name)
        .filter(|condition| !is_outdated(condition, object))
    {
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

/// Whether the object's controller has written a status in which each of `counts` is `wanted`.
fn all_counts_equal(wanted: i64, status: &Value, counts: &[&str]) -> bool {
    !status["observedGeneration"].is_null()
        && counts
            .iter()
            .all(|count| status[count].as_i64().unwrap_or(0) == wanted)
}

fn deployment(object: &Value) -> Health {
    let status = &object["status"];
    if let Some(progressing) = find_condition(status, "Progressing")
        && progressing["reason"] == "ProgressDeadlineExceeded"
    {
        return Health::Failed(cause(progressing));
    }

    let counts = [
        "replicas",
        "updatedReplicas",
        "readyReplicas",
        "availableReplicas",
    ];
    if all_counts_equal(replicas(object), status, &counts) {
        return Health::Ready;
    }

    if object["spec"]["paused"] == true {
        return Health::Waiting("it is paused".into());
    }
    replica_failure(status).unwrap_or(Health::Progressing)
}

/// `Waiting` if Pods cannot be created, as when a quota or Pod Security refuses them.
fn replica_failure(status: &Value) -> Option<Health> {
    condition_with(status, "ReplicaFailure", "True").map(|failure| Health::Waiting(cause(failure)))
}

fn replica_set(object: &Value) -> Health {
    let status = &object["status"];
    if let Some(health) = replica_failure(status) {
        return health;
    }
    let counts = ["replicas", "availableReplicas"];
    Health::ready_if(all_counts_equal(replicas(object), status, &counts))
}

fn stateful_set(object: &Value) -> Health {
    let status = &object["status"];
    let strategy = &object["spec"]["updateStrategy"];
    let partition = strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
    let to_update = replicas(object) - partition;
    let updated = strategy["type"] == "OnDelete"
        || status["updatedReplicas"].as_i64().unwrap_or(0) >= to_update;
    Health::ready_if(
        updated && all_counts_equal(replicas(object), status, &["replicas", "readyReplicas"]),
    )
}

fn daemon_set(object: &Value) -> Health {
    let status = &object["status"];
    let wanted = status["desiredNumberScheduled"].as_i64().unwrap_or(0);
    let is_updated = object["spec"]["updateStrategy"]["type"] == "OnDelete"
        || all_counts_equal(wanted, status, &["updatedNumberScheduled"]);
    Health::ready_if(
        is_updated && all_counts_equal(wanted, status, &["numberReady", "numberAvailable"]),
    )
}

fn job(object: &Value) -> Health {
    let status = &object["status"];
    if let Some(failure) = condition_with(status, "Failed", "True") {
        Health::Failed(cause(failure))
    } else if condition_with(status, "Complete", "True").is_some() {
        Health::Ready
    } else if object["spec"]["suspend"] != true {
        Health::Progressing
    } else if condition_with(status, "Suspended", "True").is_some() {
        Health::Suspended
    } else {
        Health::Waiting("it is being suspended".into())
    }
}

fn unschedulable(status: &Value) -> Option<Box<str>> {
    let refusal = condition_with(status, "PodScheduled", "False")
        .filter(|found| found["reason"] == "Unschedulable")?;
    Some(format!("it is unschedulable: {}", cause(refusal)).into())
}

fn pod(object: &Value) -> Health {
    let status = &object["status"];
    match status["phase"].as_str() {
        Some("Succeeded") => return Health::Ready,
        Some("Failed") => return Health::Failed(cause(status)),
        _ => {}
    }

    if let Some(cause) = super::pods::crash_loop(object) {
        return Health::Failed(cause.into());
    }
    if condition_with(status, "Ready", "True").is_some() {
        return Health::Ready;
    }
    if let Some(cause) = unschedulable(status) {
        return Health::Failed(cause);
    }
    if let Some(gated) = condition_with(status, "PodScheduled", "False") {
        return Health::Waiting(cause(gated));
    }

    // A container that is starting normally has a reason but no message, so it is skipped.
    let waiting = |list: &str| items(&status[list]).map(|container| &container["state"]["waiting"]);
    let mut containers = waiting("initContainerStatuses").chain(waiting("containerStatuses"));
    containers
        .find(|state| state["message"].is_string())
        .map_or(Health::Progressing, |state| Health::Waiting(cause(state)))
}

fn volume_claim(object: &Value) -> Health {
    match object["status"]["phase"].as_str() {
        Some("Lost") => Health::Failed("its volume is lost".into()),
        phase => Health::ready_if(phase == Some("Bound")),
    }
}

fn crd(object: &Value) -> Health {
    let status = &object["status"];
    let unestablished = condition_with(status, "Established", "False")
        .filter(|found| found["reason"] != "Installing");
    match condition_with(status, "NamesAccepted", "False").or(unestablished) {
        Some(refusal) => Health::Failed(cause(refusal)),
        None => Health::ready_if(condition_with(status, "Established", "True").is_some()),
    }
}

fn volume_snapshot(object: &Value) -> Health {
    let status = &object["status"];
    // An error is not a failure, because the snapshot controller retries.
    if status["readyToUse"] != true && status["error"].is_object() {
        return Health::Waiting(cause(&status["error"]));
    }
    ready_if_no_status(object, Health::ready_if(status["readyToUse"] == true))
}

/// A Gateway API route has one entry of conditions for each Gateway that it attaches to. Only the entries for the
/// Gateways in `spec.parentRefs` count. The entry for a Gateway that the route has left may stay for good, since only
/// that Gateway's controller may remove it.
fn route(object: &Value) -> Health {
    let identity = |reference: &Value| {
        let or = |field: &str, default: Value| {
            Some(reference[field].clone())
                .filter(|it| !it.is_null())
                .unwrap_or(default)
        };
        [
            or("group", GATEWAY_GROUP.into()),
            or("kind", "Gateway".into()),
            or("namespace", object["metadata"]["namespace"].clone()),
            reference["name"].clone(),
        ]
    };
    let is_attached = |entry: &&Value| {
        let reported = &entry["parentRef"];
        reported.is_null()
            || items(&object["spec"]["parentRefs"]).any(|wanted| {
                // Some controllers leave the listener out of their report.
                let agrees =
                    |field: &str| reported[field].is_null() || reported[field] == wanted[field];
                identity(wanted) == identity(reported) && agrees("sectionName") && agrees("port")
            })
    };
    for gateway in items(&object["status"]["parents"]).filter(is_attached) {
        for condition in ["Accepted", "ResolvedRefs"]
            .iter()
            .filter_map(|name| find_condition(gateway, name))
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

/// The default rule, which reads the conditions `Stalled`, `Reconciling` and `Ready`. An object
/// that has none of them is ready.
fn by_standard_conditions(object: &Value) -> Health {
    let status = &object["status"];
    if let Some(stalled) = condition_with(status, "Stalled", "True") {
        return if is_outdated(stalled, object) {
            Health::Progressing
        } else {
            Health::Failed(cause(stalled))
        };
    }

    let is_ready = find_condition(status, "Ready")
        .is_none_or(|ready| ready["status"] == "True" && !is_outdated(ready, object));
    Health::ready_if(is_ready && condition_with(status, "Reconciling", "True").is_none())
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
            (snapshot, "VolumeSnapshot", json!({}), Ready),
            (gateway, "Gateway", json!({}), Ready),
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
            let object = json!({
                "apiVersion": api_version,
                "kind": kind,
                "metadata": {"name": "a", "generation": 5},
                "spec": {"replicas": 2},
                "status": status,
            });
            let parsed = crate::model::Object::parse(object).unwrap();
            assert_eq!(parsed.health, expected, "{kind} {status}");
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
