//! What a controller's rollout is decided from, besides its status.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    api::{RolloutSpec, RolloutStep},
    children::workloads::NewPods,
    model::{ObjectKey, Problem, UidHash, reason},
};

/// What a rehearsal found.
#[derive(Clone, Debug, Default)]
pub struct Rehearsed {
    pub parents: i64,
    pub children: i64,
    pub create: i64,
    /// The children that would be changed in place, or adopted.
    pub update: i64,
    pub delete: i64,
    /// The workloads whose running Pods would be replaced.
    pub restart: i64,
    /// The parents whose own metadata or status would change.
    pub edited_parents: i64,
    pub failed: i64,
    /// The changes of which no dry run could show whether they will succeed.
    pub untried: i64,
    /// The parents that were left out, since the rehearsal ended early.
    pub unplayed: i64,
    /// An error that has kept the API server from judging a dry run.
    pub outage: Option<String>,
    pub samples: Vec<String>,
    /// The UIDs of the parents that the candidate fails, whether or not they work today.
    pub failing: Vec<Box<str>>,
    /// The UIDs of the objects that `delete` counts, those that hold data first.
    pub deleted: Vec<Box<str>>,
    /// The names of those that hold data.
    pub with_data: Vec<String>,
    /// The UIDs of some parents that would make good canaries.
    pub eligible: Vec<Box<str>>,
    /// The UIDs of ready parents that between them have a change of every group, up to a tenth of all parents.
    pub representatives: Vec<Box<str>>,
    /// Why the CRDs that the candidate brings for its children cannot be upgraded.
    pub crd_objections: Vec<String>,
}

/// The result of one parent's last reconcile.
#[derive(Clone, Debug)]
pub struct ParentProgress {
    pub key: ObjectKey,
    pub bucket: UidHash,
    /// The revision that served the parent. It is `None` if no plugin is called for the parent,
    /// because it is paused, is being torn down or waits for a version.
    pub revision: Option<Arc<str>>,
    /// The revision that this host last saw it meet; see [`crate::rollout::delete_gate`].
    pub met: Option<Arc<str>>,
    /// The revision that the parent is pinned to. A pinned parent takes no part in a rollout.
    pub pin: Option<Arc<str>>,
    /// The [version](crate::rollout::versions) that the parent names, if that is honoured.
    pub version: Option<Arc<str>>,
    /// Why the parent is not ready, or `None` if it is.
    pub obstacle: Option<Problem>,
    /// When its spec was last seen to change.
    pub edited: Option<Timestamp>,
    /// See [`crate::rollout::assignment::Assignment::stays_on`].
    pub stays_on: Option<Arc<str>>,
    pub new_pods: NewPods,
    /// When one of its Pods was last seen to fail, with no change as the cause.
    pub last_pod_failure: Option<Timestamp>,
    /// Since when this host has waited for it to be ready on the candidate, and for its new Pods to stay up.
    pub awaited_since: Option<Timestamp>,
}

impl ParentProgress {
    /// A ready parent for which no plugin is called.
    pub fn new(key: ObjectKey, bucket: UidHash) -> Self {
        Self {
            key,
            bucket,
            revision: None,
            met: None,
            pin: None,
            version: None,
            obstacle: None,
            edited: None,
            stays_on: None,
            new_pods: NewPods::default(),
            last_pod_failure: None,
            awaited_since: None,
        }
    }

    pub(super) fn awaits_version(&self) -> bool {
        let obstacle = self.obstacle.as_ref();
        obstacle.is_some_and(|it| it.reason == reason::AWAITING_VERSION)
    }

    /// Whether a plugin is called for the parent, or will be once a revision of its version reaches it.
    pub(super) fn is_active(&self) -> bool {
        self.revision.is_some() || self.awaits_version()
    }
}

/// Everything that the rollout decides on, besides the status.
pub struct RolloutFacts<'a> {
    pub spec: &'a RolloutSpec,
    /// The candidate's version.
    pub version: &'a str,
    pub generation: Option<i64>,
    pub suspended: bool,
    /// The value of the approval annotation.
    pub approval: Option<&'a str>,
    /// The rehearsal of the candidate under this generation, once it has ended.
    pub rehearsed: Option<&'a Rehearsed>,
    /// The progress of all parents, or `None` until each has been reconciled once.
    pub parents: Option<&'a [ParentProgress]>,
    /// Whether a step's selectors match the parent with this key.
    pub selects: &'a dyn Fn(&RolloutStep, &ObjectKey) -> bool,
    /// The host manages a CRD, and has not yet added to it what the candidate needs.
    pub awaits_crd: bool,
    /// Why the last move on a CRD has failed.
    pub crd_failure: Option<&'a Problem>,
    /// Since when this host has been reconciling without a break. No earlier time counts against a step.
    pub serving_since: Timestamp,
    pub now: Timestamp,
}
