//! What a workload's Pods show that its own status does not. A Deployment counts a Pod as available while its
//! container is up between two crashes, and never says why a Pod is not ready.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{GroupKind, Health, Object, ObjectKey, Selector, fields::items, text};
use crate::api::LabelSelector;

/// A kubelet backs off from a container whose runs are shorter than this.
pub const SHORT_RUN: SignedDuration = SignedDuration::from_mins(10);
/// How long a container may be kept from starting by something that can pass, such as a registry's error. By
/// then a kubelet has tried three times.
const START_GRACE: SignedDuration = SignedDuration::from_secs(60);
/// How long a Job's Pod may be unable to start before the Job counts as failed. Kubernetes never counts that.
const JOB_START_GRACE: SignedDuration = SignedDuration::from_mins(5);
/// How many of a workload's Pods are named.
const MOST_TROUBLES: usize = 5;
const LONGEST_CAUSE: usize = 512;

/// Ordered with the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gravity {
    /// It will not run by waiting.
    Failed,
    /// It has crashed once, and has not stayed up since.
    Crashed,
    /// It is not ready, and may yet become so.
    Waiting,
}

/// What is wrong with one Pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trouble {
    pub gravity: Gravity,
    pub pod: ObjectKey,
    pub cause: String,
}

/// The state of one workload's Pods at one time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodReport {
    /// A few of the Pods that have something wrong, the gravest first.
    pub troubles: Vec<Trouble>,
    /// When the last of their containers started or became ready. `None` if none runs.
    pub up_since: Option<Timestamp>,
    /// Whether a container has yet to start.
    pub is_starting: bool,
}

/// Whether objects of this kind make Pods, or are Pods.
pub fn is_workload(kind: &GroupKind) -> bool {
    matches!(
        (&*kind.group, &*kind.kind),
        (
            "apps",
            "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet"
        ) | ("batch", "Job")
            | ("", "ReplicationController" | "Pod")
    )
}

/// Whether Kubernetes restarts a workload's containers when the workload is changed in place from `before` to `after`.
pub fn are_replaced(kind: &GroupKind, before: &Value, after: &Value) -> bool {
    let [before, after] = [before, after].map(|it| &it["spec"]);
    let images =
        |spec: &Value| Vec::from_iter(items(&spec["containers"]).map(|it| it["image"].clone()));
    match &*kind.kind {
        "Pod" => images(before) != images(after),
        "Deployment" | "StatefulSet" | "DaemonSet" => {
            before["template"] != after["template"]
                && before["replicas"] != 0
                && after["replicas"] != 0
                && after["paused"] != true
                && partition(after) < after["replicas"].as_i64().unwrap_or(1)
                && after["updateStrategy"]["type"] != "OnDelete"
        }
        _ => false,
    }
}

/// The lowest ordinal that a StatefulSet with this spec updates.
fn partition(spec: &Value) -> i64 {
    spec["updateStrategy"]["rollingUpdate"]["partition"]
        .as_i64()
        .unwrap_or(0)
}

/// Whether the change lets a workload's update reach Pods that it was kept from, by a pause or a partition.
pub fn is_resumed(before: &Value, after: &Value) -> bool {
    let [before, after] = [before, after].map(|it| &it["spec"]);
    (before["paused"] == true && after["paused"] != true) || partition(after) < partition(before)
}

/// Whether a workload's status shows that it has Pods, or has had some that failed.
pub fn has_pods(workload: &Object) -> bool {
    if workload.key.kind.is_pod() {
        return true;
    }
    let status = workload.status();
    ["replicas", "currentNumberScheduled", "active", "failed"]
        .iter()
        .any(|count| status[count].as_i64() > Some(0))
}

/// Whether anything has ever acted on the workload. Nothing does in a cluster that has only an API server.
pub fn has_controller(workload: &Object) -> bool {
    let field = if workload.key.kind.is_pod() {
        "/status/conditions"
    } else {
        "/status/observedGeneration"
    };
    workload.health == Health::Ready || !workload.field(field).is_null()
}

/// The selector of a workload's Pods. It is empty if the workload has none.
pub fn selector_of(workload: &Object) -> Selector {
    let mut selector = workload.field("/spec/selector");
    if workload.key.kind.is("", "ReplicationController") {
        selector = serde_json::json!({"matchLabels": selector});
    }
    Selector::from(&serde_json::from_value::<LabelSelector>(selector).unwrap_or_default())
}

/// Whether the workload has made this Pod. A selector alone may match another's.
fn owns(workload: &Object, pod: &Object) -> bool {
    let is_its_replica_set = |name: &str| {
        let hash = pod.label("pod-template-hash").unwrap_or_default();
        workload.key.kind.is("apps", "Deployment")
            && name == format!("{}-{hash}", workload.key.name)
    };
    let owner = pod.owner.as_ref();
    pod.uid == workload.uid
        || owner.is_some_and(|it| it.uid == workload.uid || is_its_replica_set(&it.name))
}

impl PodReport {
    /// `pods` may include some that are not the workload's. A container that has crashed counts as healthy again once
    /// it has been up for `min_ready`.
    pub fn of(workload: &Object, pods: &[Object], min_ready: Duration, now: Timestamp) -> Self {
        let is_job = workload.key.kind.is_job();
        let mut report = Self::default();
        for object in pods.iter().filter(|it| !it.deleting && owns(workload, it)) {
            let pod = object.value();
            // An evicted Pod stays for a long time after it has been replaced.
            match pod["status"]["phase"].as_str() {
                Some("Succeeded") => continue,
                Some("Failed") if !is_job => continue,
                Some("Running") => {}
                _ => report.is_starting = true,
            }
            let ready = condition(&pod, "Ready").filter(|it| it["status"] == "True");
            let starts = containers(&pod).map(|(it, _)| &it["state"]["running"]["startedAt"]);
            let starts = starts.chain(ready.map(|it| &it["lastTransitionTime"]));
            report.up_since = starts.map(time).fold(report.up_since, Option::max);

            if let Some((gravity, mut cause)) = diagnose(&pod, min_ready, now) {
                let is_old = has_earlier_template(workload, object);
                // By default a StatefulSet replaces no Pod while one is not ready, not even that one.
                if is_old && workload.key.kind.is("apps", "StatefulSet") {
                    cause += "; it has an earlier template, so delete it if the StatefulSet does not replace it";
                } else if is_old {
                    cause += "; it has an earlier template";
                }
                report.troubles.push(Trouble {
                    // A Job counts its own failures, and an old Pod says nothing about what replaces it.
                    gravity: if (is_job && !has_never_started(&pod, now)) || is_old {
                        Gravity::Waiting
                    } else {
                        gravity
                    },
                    pod: object.key.clone(),
                    cause,
                });
            }
        }
        report.troubles.sort();
        report.troubles.truncate(MOST_TROUBLES);
        report
    }

    /// The workload's health in the light of its Pods, or `None` if they add nothing to it.
    pub fn health_of(&self, workload: &Object) -> Option<Health> {
        // A Pod has a rule of its own.
        let trouble = self
            .troubles
            .first()
            .filter(|_| !workload.key.kind.is_pod())?;
        let cause = format!("{}: {}", trouble.pod, trouble.cause);
        match (&workload.health, trouble.gravity) {
            (Health::Suspended, _) | (Health::Ready, Gravity::Waiting) => None,
            (Health::Failed(own), _) => Some(Health::Failed(format!("{own}; {cause}").into())),
            (_, Gravity::Failed) => Some(Health::Failed(cause.into())),
            _ => Some(Health::Waiting(cause.into())),
        }
    }
}

/// Whether an update of the workload has yet to replace this Pod.
fn has_earlier_template(workload: &Object, pod: &Object) -> bool {
    if workload.health == Health::Ready || workload.key.kind.is_pod() {
        return false;
    }
    let whole = workload.value();
    if whole["status"]["observedGeneration"]
        .as_i64()
        .is_some_and(|seen| Some(seen) < workload.generation)
    {
        return true;
    }
    let differs =
        |label: &str, latest: &Value| latest.is_string() && pod.label(label) != latest.as_str();
    match &*workload.key.kind.kind {
        "StatefulSet" => differs(
            "controller-revision-hash",
            &whole["status"]["updateRevision"],
        ),
        "DaemonSet" => differs(
            "pod-template-generation",
            &whole["metadata"]["annotations"]["deprecated.daemonset.template.generation"],
        ),
        // Only the message of a Deployment's `Progressing` condition names its newest ReplicaSet, in quotes.
        "Deployment" => {
            let message = condition(&whole, "Progressing").and_then(|it| it["message"].as_str());
            let newest = message.and_then(|it| it.split('"').nth(1));
            newest.is_some_and(|name| pod.owner.as_ref().is_some_and(|it| *it.name != *name))
        }
        _ => false,
    }
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

fn condition<'a>(pod: &'a Value, name: &str) -> Option<&'a Value> {
    items(&pod["status"]["conditions"]).find(|it| it["type"] == name)
}

/// The status of each container, and whether it is normal for that container to exit. It is for an init container,
/// and for any container of a Pod whose `restartPolicy` is not `Always`.
fn containers(pod: &Value) -> impl Iterator<Item = (&Value, bool)> {
    let may_end = pod["spec"]["restartPolicy"] != "Always";
    let first = items(&pod["status"]["initContainerStatuses"]).map(|it| (it, true));
    first.chain(items(&pod["status"]["containerStatuses"]).map(move |it| (it, may_end)))
}

/// The `reason` of a state or a condition, followed by its `message` if it has one.
fn explanation(state: &Value) -> String {
    let parts = ["reason", "message"].map(|field| state[field].as_str());
    text::clipped(
        &Vec::from_iter(parts.into_iter().flatten()).join(": "),
        LONGEST_CAUSE,
    )
}

/// The gravest thing that is wrong with a Pod. `None` if it is ready, or is starting as it should.
fn diagnose(pod: &Value, min_ready: Duration, now: Timestamp) -> Option<(Gravity, String)> {
    if let Some(refusal) = condition(pod, "PodScheduled").filter(|it| it["status"] == "False") {
        let cause = format!("it is not scheduled: {}", explanation(refusal));
        return Some((Gravity::Waiting, cause));
    }
    // The main containers are not tried until the init containers have ended.
    let initialized = condition(pod, "Initialized").filter(|it| it["status"] == "True");
    let tried_since =
        initialized.map_or(&pod["status"]["startTime"], |it| &it["lastTransitionTime"]);
    let of_container = |(container, may_end): (&Value, bool)| {
        let last_exit = time(&container["lastState"]["terminated"]["finishedAt"]);
        let is_late = time(tried_since)
            .max(last_exit)
            .is_some_and(|since| now.duration_since(since) >= START_GRACE);
        let (gravity, cause) = cannot_start(container, is_late)
            .or_else(|| crash(container, may_end, min_ready, now))
            .or_else(|| {
                let is_unready =
                    container["state"]["running"].is_object() && container["ready"] == false;
                (is_unready && !may_end).then(|| {
                    (
                        Gravity::Waiting,
                        "runs, and its probes have not passed".into(),
                    )
                })
            })?;
        let name = container["name"].as_str().unwrap_or_default();
        Some((gravity, format!("its container {name} {cause}")))
    };
    containers(pod).filter_map(of_container).min()
}

/// Whether the Pod has been unable to start a container for [`JOB_START_GRACE`], and runs none.
fn has_never_started(pod: &Value, now: Timestamp) -> bool {
    let is_late = time(&pod["status"]["startTime"])
        .is_some_and(|since| now.duration_since(since) >= JOB_START_GRACE);
    is_late
        && containers(pod).any(|(it, _)| cannot_start(it, true).is_some())
        && containers(pod).all(|(it, _)| it["state"]["running"].is_null())
}

/// Why the container cannot start, if it cannot. `is_late` says that it has been tried for [`START_GRACE`], after
/// which even an error that could pass counts as a failure.
fn cannot_start(container: &Value, is_late: bool) -> Option<(Gravity, String)> {
    let waiting = &container["state"]["waiting"];
    let image = container["image"].as_str().unwrap_or_default();
    let (is_hopeless, what) = match waiting["reason"].as_str()? {
        "ContainerCreating" | "PodInitializing" | "CrashLoopBackOff" => return None,
        "InvalidImageName" | "ErrImageNeverPull" => (true, format!("cannot pull {image}")),
        "ErrImagePull" | "ImagePullBackOff" => (is_late, format!("cannot pull {image}")),
        _ => (is_late, "cannot start".into()),
    };
    let gravity = if is_hopeless {
        Gravity::Failed
    } else {
        Gravity::Waiting
    };
    Some((gravity, format!("{what}: {}", explanation(waiting))))
}

/// Describes the container's last crash, unless it has been up for `min_ready` since. If `may_end` is set, an exit
/// with code 0 is not a crash.
fn crash(
    container: &Value,
    may_end: bool,
    min_ready: Duration,
    now: Timestamp,
) -> Option<(Gravity, String)> {
    let state = &container["state"];
    let started = time(&state["running"]["startedAt"]);
    let has_recovered =
        started.is_some_and(|it| now.duration_since(it).as_secs_f64() >= min_ready.as_secs_f64());
    if has_recovered || (may_end && state["terminated"]["exitCode"] == 0) {
        return None;
    }
    let exit = [&state["terminated"], &container["lastState"]["terminated"]];
    let exit = exit.into_iter().find(|it| it.is_object())?;

    let exit_count = container["restartCount"].as_i64().unwrap_or(0) + i64::from(started.is_none());
    let run = time(&exit["finishedAt"]).zip(time(&exit["startedAt"]));
    let was_short = run.is_some_and(|(end, start)| end.duration_since(start) < SHORT_RUN);
    // A kubelet shows `CrashLoopBackOff` only between two tries. So a second exit after a short run counts as a loop
    // too, or the verdict would change with each new try.
    let is_looping =
        state["waiting"]["reason"] == "CrashLoopBackOff" || (exit_count >= 2 && was_short);

    // The exit's message is included only if the container never ran. Otherwise the container itself wrote the
    // message, which may hold a secret.
    let reason = match exit["reason"].as_str() {
        Some("StartError" | "ContainerCannotRun") => explanation(exit),
        reason => reason.unwrap_or("no reason").into(),
    };
    let exit = format!("code {} ({reason})", exit["exitCode"]);
    Some(match is_looping {
        true => (
            Gravity::Failed,
            format!("is in CrashLoopBackOff, and last exited with {exit}"),
        ),
        false => (Gravity::Crashed, format!("has exited with {exit}")),
    })
}

/// Why a container of this Pod keeps crashing, if the kubelet says that one does.
pub(super) fn crash_loop(pod: &Value) -> Option<String> {
    let is_looping =
        |(it, _): &(&Value, bool)| it["state"]["waiting"]["reason"] == "CrashLoopBackOff";
    let (container, may_end) = containers(pod).find(is_looping)?;
    let cause = crash(container, may_end, Duration::ZERO, Timestamp::UNIX_EPOCH);
    let cause = cause.map_or("is in CrashLoopBackOff".into(), |(_, cause)| cause);
    let name = container["name"].as_str().unwrap_or_default();
    Some(format!("its container {name} {cause}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Gravity::*, *};

    fn at(second: i64) -> String {
        Timestamp::from_second(second).unwrap().to_string()
    }

    fn deployment() -> Object {
        let metadata = json!({"namespace": "shop", "name": "web", "uid": "d"});
        Object::parse(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata}))
            .unwrap()
    }

    fn pod(replica_set: &str, status: Value) -> Object {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": replica_set, "controller": true});
        let metadata = json!({"namespace": "shop", "name": "p", "labels": {"pod-template-hash": "h"}, "ownerReferences": [owner]});
        let spec = json!({"restartPolicy": "Always"});
        Object::parse(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    fn report(pod: Object, second: i64) -> PodReport {
        let now = Timestamp::from_second(second).unwrap();
        PodReport::of(&deployment(), &[pod], Duration::from_secs(30), now)
    }

    #[test]
    fn a_job_fails_only_when_its_pod_has_long_been_unable_to_start_and_runs_nothing() {
        let metadata = json!({"namespace": "shop", "name": "j", "uid": "j"});
        let job =
            Object::parse(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata}))
                .unwrap();
        let waiting = |reason: &str| json!({"name": "c", "state": {"waiting": {"reason": reason}}});
        let running = json!({"name": "d", "state": {"running": {"startedAt": at(0)}}});
        for (containers, second, has_failed) in [
            (json!([waiting("ImagePullBackOff")]), 299, false),
            (json!([waiting("ImagePullBackOff")]), 300, true),
            (json!([waiting("ImagePullBackOff"), running]), 999, false),
            (json!([waiting("CrashLoopBackOff")]), 999, false),
        ] {
            let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": true});
            let metadata = json!({"namespace": "shop", "name": "p", "ownerReferences": [owner]});
            let status =
                json!({"phase": "Pending", "startTime": at(0), "containerStatuses": containers});
            let pod =
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": status});
            let now = Timestamp::from_second(second).unwrap();
            let report = PodReport::of(&job, &[Object::parse(pod).unwrap()], Duration::ZERO, now);
            let is_failed = matches!(report.health_of(&job), Some(Health::Failed(_)));
            assert_eq!(is_failed, has_failed, "{containers} after {second} s");
        }
    }

    #[test]
    fn each_state_of_a_container_has_its_gravity_and_its_words() {
        let waiting = |reason: &str| json!({"waiting": {"reason": reason}});
        let running = |since: i64| json!({"running": {"startedAt": at(since)}});
        let ended = |start: i64| json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "secret", "startedAt": at(start), "finishedAt": at(10)}});
        let none = || json!({});
        let crashed = Some((Crashed, "has exited with code 137 (OOMKilled)"));
        let looping = Some((
            Failed,
            "is in CrashLoopBackOff, and last exited with code 137 (OOMKilled)",
        ));
        let pulling = |gravity| Some((gravity, "cannot pull i: ImagePullBackOff"));
        for (state, last, restarts, second, expected) in [
            (waiting("ContainerCreating"), none(), 0, 999, None),
            (running(0), none(), 0, 1, None),
            (ended(0), none(), 0, 11, crashed),
            (running(10), ended(0), 1, 39, crashed),
            (running(10), ended(0), 1, 40, None),
            (running(10), ended(-9000), 7, 39, crashed),
            (ended(0), ended(0), 1, 11, looping),
            (waiting("CrashLoopBackOff"), ended(0), 1, 11, looping),
            (running(20), ended(0), 2, 21, looping),
            (waiting("ImagePullBackOff"), none(), 0, 59, pulling(Waiting)),
            (waiting("ImagePullBackOff"), none(), 0, 60, pulling(Failed)),
            (
                waiting("InvalidImageName"),
                none(),
                0,
                0,
                Some((Failed, "cannot pull i: InvalidImageName")),
            ),
        ] {
            let container = json!({"name": "c", "image": "i", "state": state, "lastState": last, "restartCount": restarts});
            let status =
                json!({"phase": "Running", "startTime": at(0), "containerStatuses": [container]});
            let found = report(pod("web-h", status), second).troubles.pop();
            let expected =
                expected.map(|(gravity, words)| (gravity, format!("its container c {words}")));
            assert_eq!(
                found.map(|it| (it.gravity, it.cause)),
                expected,
                "{container}"
            );
        }
    }

    #[test]
    fn a_pod_that_is_evicted_or_anothers_says_nothing_of_the_workload() {
        let refusal = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no room"});
        let status = |phase: &str| json!({"phase": phase, "conditions": [refusal]});
        let health = |pod| report(pod, 0).health_of(&deployment());
        assert_eq!(
            health(pod("web-h", status("Pending"))),
            Some(Health::Waiting(
                "Pod shop/p: it is not scheduled: Unschedulable: no room".into()
            ))
        );
        assert_eq!(health(pod("web-h", status("Failed"))), None);
        assert_eq!(health(pod("web-admin-h", status("Pending"))), None);
    }

    #[test]
    fn a_pod_that_an_update_has_yet_to_replace_does_not_fail_it() {
        let ended = json!({"terminated": {"exitCode": 3}});
        let container = json!({"name": "c", "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": ended});
        let pods = [pod(
            "web-h",
            json!({"phase": "Running", "containerStatuses": [container]}),
        )];
        for (newest, gravity) in [("web-h", Failed), ("web-next", Waiting)] {
            let mut updating = deployment().value();
            let message = format!("ReplicaSet \"{newest}\" is progressing.");
            updating["status"] =
                json!({"conditions": [{"type": "Progressing", "message": message}]});
            let report = PodReport::of(
                &Object::parse(updating).unwrap(),
                &pods,
                Duration::ZERO,
                Timestamp::UNIX_EPOCH,
            );
            assert_eq!(report.troubles[0].gravity, gravity);
        }
    }
}
