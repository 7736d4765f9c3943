//! Decides when the host looks at the Pods of one parent's workloads, and keeps what it has seen.
//!
//! No Pod is cached. A workload is *watched* from the moment that it is not ready, or that a rollout's candidate
//! has changed it, until it is ready and its Pods have stayed up. Only then are its Pods listed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};

use crate::model::{
    Health, Object, ObjectKey, pods,
    pods::{Gravity, PodReport},
    quick_hash,
};

/// The bounds on the time between two looks at the Pods of a workload that is not ready.
const SOONEST: SignedDuration = SignedDuration::from_secs(2);
const LATEST: SignedDuration = SignedDuration::from_secs(30);

/// The state of the Pods that a rollout's candidate has restarted for one parent.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub enum NewPods {
    /// They have stayed up for `rollout.minReady`, or there are none.
    #[default]
    StayedUp,
    Starting,
    /// No Pod is starting, but a workload is not ready or has yet to be written. The plugin may still report the
    /// parent as ready.
    Unready,
    Failed(String),
}

/// What a reconcile knows when it begins.
#[derive(Clone, Copy)]
pub struct Circumstances {
    /// The parent is served by a rollout's candidate.
    pub is_on_candidate: bool,
    /// This host sees the parent for the first time, and the host before it had found the parent not ready.
    pub was_left_unready: bool,
    pub min_ready: Duration,
    pub now: Timestamp,
}

/// The workloads among one parent's children.
#[derive(Clone, Default)]
pub struct Workloads {
    /// For each workload at the last [`Self::observe`], a hash of its UID and its content. A workload whose hash is
    /// not here is new or has changed.
    known: Box<[u64]>,
    watches: Vec<Watch>,
    /// The revision that serves the parent.
    revision: Option<Arc<str>>,
    /// When a Pod was last seen to fail though neither a change to its workload nor a rollout was the cause.
    pub last_failure: Option<Timestamp>,
}

#[derive(Clone)]
struct Watch {
    /// The latest version of the workload.
    workload: Object,
    since: Timestamp,
    ready_since: Option<Timestamp>,
    /// The rollout's candidate has changed the workload, so the rollout is judged by its Pods.
    is_on_trial: bool,
    /// The watch has begun with no change to the workload, and outside a rollout.
    is_spontaneous: bool,
    /// At the last look, all its Pods had been up for `minReady`.
    has_stayed_up: bool,
    report: PodReport,
    /// When the report was made, and of which resourceVersion of the workload.
    last_look: Option<(Timestamp, u64)>,
}

impl Workloads {
    /// Records the revision that serves the parent. If that has changed, every trial ends, since a revision is not
    /// judged by what an earlier candidate changed. Call this before [`Self::observe`].
    pub fn note_revision(&mut self, revision: &Arc<str>) {
        let previous_revision = self.revision.replace(revision.clone());
        if previous_revision.as_ref() != Some(revision) {
            for watch in &mut self.watches {
                watch.is_on_trial = false;
            }
        }
    }

    /// Takes note of the parent's children, and returns the workloads whose Pods are due for a look.
    pub fn observe(&mut self, children: &[Object], at: Circumstances) -> Vec<Object> {
        let workloads = children
            .iter()
            .filter(|it| pods::is_workload(&it.key.kind) && !it.deleting);
        let mut earlier = std::mem::take(&mut self.watches);
        let mut known = Vec::new();
        for workload in workloads {
            let content = quick_hash((&workload.uid, workload.marks.as_ref().map(|it| it.digest)));
            let is_ready = workload.health == Health::Ready;
            let has_controller = pods::has_controller(workload);
            // A workload keeps counting as changed until its Kubernetes controller has acted on it.
            known.extend(has_controller.then_some(content));
            let is_changed = !self.known.contains(&content);
            let position = earlier
                .iter()
                .position(|it| it.workload.uid == workload.uid);
            let watch = position
                .map(|index| earlier.swap_remove(index))
                .filter(|_| !is_changed);

            let is_on_trial = at.is_on_candidate
                && !workload.key.kind.is_job()
                && watch.as_ref().map_or(is_changed, |it| it.is_on_trial)
                && has_controller;
            let is_suspect = || {
                let may_have_crashed = watch.is_some() || at.was_left_unready;
                let needs_look = !is_ready || (may_have_crashed && !workload.key.kind.is_job());
                needs_look && !workload.key.kind.is_pod() && pods::has_pods(workload)
            };
            if is_on_trial || is_suspect() {
                let watch = watch.unwrap_or_else(|| {
                    Watch::start(workload, !is_changed && !at.is_on_candidate, at.now)
                });
                self.watches.push(Watch {
                    workload: workload.clone(),
                    ready_since: is_ready.then(|| watch.ready_since.unwrap_or(at.now)),
                    is_on_trial,
                    ..watch
                });
            }
        }
        self.known = known.into();

        let is_due = |watch: &&Watch| {
            watch
                .next_look(at.min_ready)
                .is_some_and(|time| time <= at.now)
        };
        self.watches
            .iter()
            .filter(is_due)
            .map(|it| it.workload.clone())
            .collect()
    }

    /// Records a look, and ends the watch if all is well. `report` is `None` if the Pods could not be listed.
    pub fn record(&mut self, workload: &Object, report: Option<PodReport>, at: Circumstances) {
        let Some(index) = self
            .watches
            .iter()
            .position(|it| it.workload.uid == workload.uid)
        else {
            return;
        };
        let watch = &mut self.watches[index];
        watch.last_look = Some((at.now, workload.version));
        watch.has_stayed_up = false;
        let Some(report) = report else { return };
        watch.report = report;

        let gravest = watch.report.troubles.first().map(|it| it.gravity);
        if gravest == Some(Gravity::Failed) && watch.is_spontaneous {
            self.last_failure = Some(at.now);
        }
        let has_crashed = gravest.is_some_and(|it| it <= Gravity::Crashed);
        let is_old_enough = watch
            .stays_up_at(at.min_ready)
            .is_none_or(|time| time <= at.now);
        watch.has_stayed_up = !has_crashed && !watch.report.is_starting && is_old_enough;
        if watch.is_ready() && !has_crashed && (watch.has_stayed_up || !watch.is_on_trial) {
            self.watches.swap_remove(index);
        }
    }

    /// The value for [`super::Memory::health`].
    pub fn health(&self) -> HashMap<ObjectKey, Health> {
        let health =
            |it: &Watch| Some((it.workload.key.clone(), it.report.health_of(&it.workload)?));
        self.watches.iter().filter_map(health).collect()
    }

    pub fn new_pods(&self) -> NewPods {
        let on_trial = || self.watches.iter().filter(|it| it.is_on_trial);
        let mut troubles = on_trial().flat_map(|it| &it.report.troubles);
        match troubles.find(|it| it.gravity == Gravity::Failed) {
            Some(trouble) => NewPods::Failed(format!("{}: {}", trouble.pod, trouble.cause)),
            None if on_trial().any(|it| !it.has_stayed_up) => NewPods::Starting,
            None if on_trial().next().is_some() => NewPods::Unready,
            None => NewPods::StayedUp,
        }
    }

    /// When the next look is due, unless a workload changes before.
    pub fn next_look(&self, min_ready: Duration) -> Option<Timestamp> {
        self.watches
            .iter()
            .filter_map(|it| it.next_look(min_ready))
            .min()
    }
}

impl Watch {
    fn start(workload: &Object, is_spontaneous: bool, now: Timestamp) -> Self {
        Self {
            workload: workload.clone(),
            since: now,
            ready_since: None,
            is_on_trial: false,
            is_spontaneous,
            has_stayed_up: false,
            report: PodReport::default(),
            last_look: None,
        }
    }

    fn is_ready(&self) -> bool {
        self.workload.health == Health::Ready
    }

    /// When the Pods will have been up for long enough, if any runs.
    fn stays_up_at(&self, min_ready: Duration) -> Option<Timestamp> {
        let up_since = match self.ready_since {
            // The old Pods may have yet to be replaced.
            None => self.report.up_since.max(Some(self.since)),
            // A host that may not list Pods has only the workload to go by.
            Some(time) => self
                .report
                .up_since
                .or(pods::has_pods(&self.workload).then_some(time)),
        };
        up_since?.checked_add(min_ready).ok()
    }

    fn next_look(&self, min_ready: Duration) -> Option<Timestamp> {
        let (last, version) = self.last_look.unwrap_or((self.since, 0));
        let has_ended =
            self.workload.key.kind.is_job() && matches!(self.workload.health, Health::Failed(_));
        if version != self.workload.version {
            // The workload has changed since the last look. If it is now ready or is a failed Job, the look is due at
            // once, so that neither is reported without what its Pods show.
            return Some(if self.is_ready() || has_ended {
                Timestamp::MIN
            } else {
                last + SOONEST
            });
        }
        if has_ended {
            return None;
        }
        let backoff = last + (last.duration_since(self.since) / 4).clamp(SOONEST, LATEST);
        match self.stays_up_at(min_ready).filter(|time| *time > last) {
            Some(time) if self.is_ready() => Some(time),
            Some(time) => Some(time.min(backoff)),
            None => Some(backoff),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::pods::Trouble;

    fn deployment(uid: &str, version: u8, ready: u8) -> Object {
        let status = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": ready, "availableReplicas": ready});
        let metadata = json!({"name": "web", "uid": uid, "resourceVersion": version.to_string()});
        Object::parse(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "status": status})).unwrap()
    }

    fn time(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn up_since(second: i64) -> PodReport {
        PodReport {
            up_since: Some(time(second)),
            ..PodReport::default()
        }
    }

    #[derive(Default)]
    struct Fixture {
        workloads: Workloads,
        is_on_candidate: bool,
    }

    impl Fixture {
        /// Reconciles, and returns whether it has looked at the Pods, which are as in `report`.
        fn looks(&mut self, workload: &Object, second: i64, report: &PodReport) -> bool {
            let at = Circumstances {
                is_on_candidate: self.is_on_candidate,
                was_left_unready: false,
                min_ready: Duration::from_secs(30),
                now: time(second),
            };
            let due = self.workloads.observe(std::slice::from_ref(workload), at);
            for workload in &due {
                self.workloads.record(workload, Some(report.clone()), at);
            }
            !due.is_empty()
        }

        fn next_look(&self) -> Option<i64> {
            self.workloads
                .next_look(Duration::from_secs(30))
                .map(Timestamp::as_second)
        }
    }

    #[test]
    fn a_workload_that_stays_ready_costs_no_look_and_one_that_stays_unready_ever_fewer() {
        let mut fixture = Fixture::default();
        let report = PodReport::default();
        assert!(!fixture.looks(&deployment("a", 1, 1), 0, &report));
        assert_eq!(fixture.next_look(), None);
        let unready = deployment("a", 2, 0);
        let looks = (0..3600).filter(|second| fixture.looks(&unready, *second, &report));
        assert!((120..140).contains(&looks.count()));
        assert!(fixture.looks(&deployment("a", 3, 1), 3600, &report));
        assert_eq!(fixture.next_look(), None);
    }

    #[test]
    fn a_workload_that_is_ready_again_after_a_crash_is_not_until_it_has_stayed_up() {
        let mut fixture = Fixture::default();
        let mut crashed = up_since(1);
        crashed.troubles.push(Trouble {
            gravity: Gravity::Crashed,
            pod: ObjectKey::of_namespace("p"),
            cause: "it has exited".into(),
        });
        fixture.looks(&deployment("a", 1, 0), 0, &crashed);
        assert!(fixture.looks(&deployment("a", 2, 1), 1, &crashed));
        assert_eq!(
            (fixture.workloads.health().len(), fixture.next_look()),
            (1, Some(31))
        );
        assert!(fixture.looks(&deployment("a", 2, 1), 31, &up_since(1)));
        assert_eq!(
            (fixture.workloads.health().len(), fixture.next_look()),
            (0, None)
        );
    }

    #[test]
    fn only_pods_that_the_candidate_has_restarted_must_stay_up() {
        let mut fixture = Fixture::default();
        fixture.looks(&deployment("a", 1, 1), 100, &up_since(99));
        fixture.is_on_candidate = true;
        assert!(!fixture.looks(&deployment("a", 1, 1), 100, &up_since(99)));
        assert!(fixture.looks(&deployment("changed in place", 2, 1), 100, &up_since(0)));
        assert_eq!(fixture.workloads.new_pods(), NewPods::StayedUp);

        let restarted = deployment("restarted", 3, 1);
        fixture.looks(&restarted, 100, &up_since(99));
        assert!(!fixture.looks(&restarted, 128, &up_since(99)));
        assert_eq!(fixture.workloads.new_pods(), NewPods::Starting);
        assert!(fixture.looks(&restarted, 129, &up_since(99)));
        assert_eq!(fixture.workloads.new_pods(), NewPods::StayedUp);
    }

    #[test]
    fn the_time_that_old_pods_take_to_stop_does_not_count_for_the_new_ones() {
        let mut fixture = Fixture {
            is_on_candidate: true,
            ..Fixture::default()
        };
        for second in 0..45 {
            fixture.looks(&deployment("a", 1, 0), second, &PodReport::default());
        }
        fixture.looks(&deployment("a", 2, 1), 46, &up_since(46));
        assert_eq!(
            (fixture.workloads.new_pods(), fixture.next_look()),
            (NewPods::Starting, Some(76))
        );
    }

    #[test]
    fn where_no_pod_can_be_seen_the_workload_must_stay_ready() {
        let mut fixture = Fixture {
            is_on_candidate: true,
            ..Fixture::default()
        };
        for (version, ready, second) in [(1, 1, 0), (2, 0, 15), (3, 1, 16), (3, 1, 45)] {
            fixture.looks(
                &deployment("a", version, ready),
                second,
                &PodReport::default(),
            );
            assert_eq!(fixture.workloads.new_pods(), NewPods::Starting);
        }
        fixture.looks(&deployment("a", 3, 1), 46, &PodReport::default());
        assert_eq!(fixture.workloads.new_pods(), NewPods::StayedUp);
    }
}
