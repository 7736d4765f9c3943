//! Whether an object is ready, by the Kubernetes status conventions (kstatus) for its kind.

use serde_json::Value;

use super::{GroupKind, fields::items};

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Ready,
    Progressing,
    /// It will not become ready by waiting.
    Failed(Box<str>),
}

impl Health {
    pub fn of(kind: &GroupKind, object: &Value) -> Self {
        let status = &object["status"];
        let behind = status["observedGeneration"].as_i64().zip(object["metadata"]["generation"].as_i64());
        if !object["metadata"]["deletionTimestamp"].is_null() || behind.is_some_and(|(seen, now)| seen < now)
        {
            return Self::Progressing;
        }
        rule(kind).unwrap_or(by_conditions)(&object["spec"], status)
    }

    /// Whether an object of this kind is ready as soon as it is written. A custom kind never is:
    /// its controller may be about to report a `Ready` condition.
    pub fn is_immediate(kind: &GroupKind) -> bool {
        const WITH_CONDITIONS: [&str; 2] = ["gateway.networking.k8s.io", "snapshot.storage.k8s.io"];
        let built_in = !kind.group.contains('.') || kind.group.ends_with(".k8s.io");
        built_in && !WITH_CONDITIONS.contains(&&*kind.group) && rule(kind).is_none()
    }

    fn when(ready: bool) -> Self {
        if ready { Self::Ready } else { Self::Progressing }
    }

    fn failed(cause: &Value) -> Self {
        let text =
            ["message", "reason"].iter().find_map(|field| cause[field].as_str().filter(|t| !t.is_empty()));
        Self::Failed(text.unwrap_or("it gives no reason").into())
    }
}

type Rule = fn(&Value, &Value) -> Health;

fn rule(kind: &GroupKind) -> Option<Rule> {
    Some(match (&*kind.group, &*kind.kind) {
        ("apps", "Deployment") => deployment,
        ("apps", "StatefulSet") => stateful_set,
        ("apps", "DaemonSet") => daemon_set,
        ("apps", "ReplicaSet") | ("", "ReplicationController") => {
            |spec, status| Health::when(all_at(replicas(spec), status, &["replicas", "availableReplicas"]))
        }
        ("batch", "Job") => |_, status| until("Complete", condition(status, "Failed", "True"), status),
        ("", "Pod") => pod,
        ("", "PersistentVolumeClaim") => |_, status| match status["phase"].as_str() {
            Some("Lost") => Health::Failed("its volume is lost".into()),
            phase => Health::when(phase == Some("Bound")),
        },
        _ if kind.is_crd() => {
            |_, status| until("Established", condition(status, "NamesAccepted", "False"), status)
        }
        _ => return None,
    })
}

fn condition<'a>(status: &'a Value, name: &str, value: &str) -> Option<&'a Value> {
    items(&status["conditions"]).find(|condition| condition["type"] == name && condition["status"] == value)
}

fn until(success: &str, failure: Option<&Value>, status: &Value) -> Health {
    failure.map_or_else(|| Health::when(condition(status, success, "True").is_some()), Health::failed)
}

fn replicas(spec: &Value) -> i64 {
    spec["replicas"].as_i64().unwrap_or(1)
}

fn all_at(wanted: i64, status: &Value, counts: &[&str]) -> bool {
    !status["observedGeneration"].is_null()
        && counts.iter().all(|count| status[count].as_i64().unwrap_or(0) == wanted)
}

fn deployment(spec: &Value, status: &Value) -> Health {
    let stuck =
        condition(status, "Progressing", "False").filter(|c| c["reason"] == "ProgressDeadlineExceeded");
    let counts = ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"];
    stuck.map_or_else(|| Health::when(all_at(replicas(spec), status, &counts)), Health::failed)
}

fn stateful_set(spec: &Value, status: &Value) -> Health {
    let strategy = &spec["updateStrategy"];
    let to_update = replicas(spec) - strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
    let updated =
        strategy["type"] == "OnDelete" || status["updatedReplicas"].as_i64().unwrap_or(0) >= to_update;
    Health::when(updated && all_at(replicas(spec), status, &["replicas", "readyReplicas"]))
}

fn daemon_set(_: &Value, status: &Value) -> Health {
    let wanted = status["desiredNumberScheduled"].as_i64().unwrap_or(0);
    Health::when(all_at(wanted, status, &["updatedNumberScheduled", "numberReady", "numberAvailable"]))
}

fn pod(_: &Value, status: &Value) -> Health {
    let mut waiting = items(&status["containerStatuses"]).map(|container| &container["state"]["waiting"]);
    match status["phase"].as_str() {
        Some("Succeeded") => Health::Ready,
        Some("Failed") => Health::failed(status),
        _ => until("Ready", waiting.find(|waiting| waiting["reason"] == "CrashLoopBackOff"), status),
    }
}

fn by_conditions(_: &Value, status: &Value) -> Health {
    if let Some(stalled) = condition(status, "Stalled", "True") {
        return Health::failed(stalled);
    }
    let unready = [("Reconciling", "True"), ("Ready", "False"), ("Ready", "Unknown")];
    Health::when(unready.iter().all(|(name, value)| condition(status, name, value).is_none()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Health::*, *};

    #[test]
    fn each_kind_is_judged_by_its_own_convention() {
        let has = |name: &str, status: &str| json!({"conditions": [{"type": name, "status": status, "reason": "Why"}]});
        let rolled = |seen: i64, total: i64| json!({"observedGeneration": seen, "replicas": total, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2});
        for (api_version, kind, status, expected) in [
            ("apps/v1", "Deployment", json!({}), Progressing),
            ("apps/v1", "Deployment", rolled(5, 2), Ready),
            ("apps/v1", "Deployment", rolled(4, 2), Progressing),
            ("apps/v1", "Deployment", rolled(5, 3), Progressing),
            ("apps/v1", "StatefulSet", rolled(5, 2), Ready),
            ("apps/v1", "DaemonSet", json!({"desiredNumberScheduled": 0}), Progressing),
            ("batch/v1", "Job", has("Complete", "True"), Ready),
            ("batch/v1", "Job", has("Failed", "True"), Failed("Why".into())),
            ("v1", "Pod", json!({"phase": "Succeeded"}), Ready),
            ("v1", "Pod", has("Ready", "False"), Progressing),
            ("v1", "PersistentVolumeClaim", json!({"phase": "Pending"}), Progressing),
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition", has("Established", "True"), Ready),
            ("v1", "ConfigMap", Value::Null, Ready),
            ("x.example/v1", "Thing", has("Ready", "Unknown"), Progressing),
            ("x.example/v1", "Thing", has("Stalled", "True"), Failed("Why".into())),
        ] {
            let object = json!({"metadata": {"generation": 5}, "spec": {"replicas": 2}, "status": status});
            assert_eq!(Health::of(&GroupKind::new(api_version, kind), &object), expected, "{kind} {status}");
        }
    }

    #[test]
    fn an_object_that_is_being_deleted_is_not_ready() {
        let object = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
        assert_eq!(Health::of(&GroupKind::new("v1", "ConfigMap"), &object), Progressing);
    }
}
