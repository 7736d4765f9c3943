//! A parent kind's CRD that the host manages. [`oarlock_core::controller::crd`] decides which move is due.
//! This module watches the CRD, gathers the facts about it, and runs the move in the background.

pub mod creation;
mod fit;
mod migration;
mod moves;
pub mod removal;
mod write;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

pub use moves::{Mover, Revisions};
use oarlock_core::{
    controller::crd::{CrdFacts, CrdMove},
    model::{ObjectKey, Problem},
};
use oarlock_kube::{Api, Cache, Loading, Resource, Scope};
use oarlock_live::parent_kind::{crd_key, lookup_failed};
use oarlock_manifests::crd::versions;
use serde_json::Value;
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;
pub(super) use write::TAKES_EFFECT_WITHIN;

use crate::operator::backoff::backoff;

/// The leader's watch on one managed CRD, and the move that it is making there, if any.
pub struct ManagedCrd {
    cache: Arc<Cache>,
    key: ObjectKey,
    /// The user that the cache was started as.
    user: Option<String>,
    /// Makes the controller's task sync.
    wake: Arc<Notify>,
    /// The parts of the CRD that each sync needs. A CRD can be large, so it is parsed only when it
    /// changes.
    outline: Option<Outline>,
    job: Option<MoveJob>,
    /// Why the last attempt at the job's move has failed, and how many attempts in a row have failed.
    failure: Option<(Problem, u32)>,
}

struct Outline {
    resource_version: u64,
    generation: Option<i64>,
    versions: Vec<String>,
    storage: Option<String>,
    has_old_stored: bool,
}

/// The CRD's generation after a move, or why the move has failed.
type MoveResult = Result<Option<i64>, Problem>;

/// A move that is under way or has ended. Dropping it gives the move up.
struct MoveJob {
    crd_move: CrdMove,
    revision_ids: Vec<Option<Arc<str>>>,
    client_config: Result<Value, Problem>,
    /// When it ended, and how.
    result: Arc<OnceLock<(Instant, MoveResult)>>,
    _task: AbortOnDropHandle<()>,
}

impl ManagedCrd {
    pub fn start(api: &Api, parents: &Resource, wake: Arc<Notify>) -> Self {
        let key = crd_key(parents);
        let crds = Resource::crds();
        let scope = Scope {
            names: vec![key.name.to_string()],
            ..Scope::all(&crds.api_version, &crds.kind.kind)
        };
        let signal = wake.clone();
        Self {
            cache: Cache::signalling(api, scope, move || signal.notify_one()),
            key,
            user: api.user().map(str::to_owned),
            wake,
            outline: None,
            job: None,
            failure: None,
        }
    }

    pub fn is_watched_by(&self, api: &Api) -> bool {
        self.user.as_deref() == api.user()
    }

    /// Takes note of the CRD as it is now. Call this at the start of each sync.
    pub fn observe(&mut self) {
        let live = self
            .cache
            .get(&self.key)
            .filter(|_| self.cache.loading() == Loading::Done);
        let known = self.outline.as_ref().map(|it| it.resource_version);
        if live.as_ref().map(|it| it.version) == known {
            return;
        }
        self.outline = live.map(|live| {
            let crd = live.value();
            Outline {
                resource_version: live.version,
                generation: live.generation,
                versions: versions::all(&crd),
                storage: versions::storage(&crd),
                has_old_stored: versions::has_old_stored(&crd),
            }
        });
    }

    /// The storage version, or `None` while the CRD is not known.
    pub fn storage(&self) -> Option<&String> {
        self.outline.as_ref()?.storage.as_ref()
    }

    /// Describes the CRD, and how the last move went for these `revisions`. `is_shared` is only passed on to the facts.
    pub fn facts(&self, revisions: &Revisions, is_shared: bool) -> CrdFacts {
        let Some(outline) = &self.outline else {
            let failure = match self.cache.loading() {
                Loading::Failed(error) => Some(lookup_failed(error)),
                _ => None,
            };
            return CrdFacts {
                failure,
                is_shared,
                ..CrdFacts::default()
            };
        };

        let job = self
            .job
            .as_ref()
            .filter(|job| job.revision_ids == revisions.ids());
        let result = job
            .and_then(|job| job.result.get())
            .map(|(_, result)| result);
        let failure = match result {
            Some(result) => result.clone().err(),
            None => job.and(self.failure.clone()).map(|(problem, _)| problem),
        };
        // The parents cannot be watched in a new storage version before it has been observed.
        let is_observed =
            |result: &MoveResult| result.as_ref().is_ok_and(|it| *it <= outline.generation);
        let converters = revisions.converters(outline.versions.clone());
        CrdFacts {
            finished: job
                .filter(|_| result.is_some_and(is_observed))
                .map(|job| job.crd_move),
            failure,
            converters: converters.map(|it| it.id.to_string()).collect(),
            outgrown: revisions.outgrown().map(|it| it.id.to_string()).collect(),
            is_shared,
            has_one_version: outline.versions.len() == 1,
            has_old_stored_versions: outline.has_old_stored,
        }
    }

    /// Starts the move in the background. Does nothing if the same move is under way, has succeeded
    /// and the CRD has not changed since, or has failed and its backoff has not passed.
    pub fn make(
        &mut self,
        crd_move: CrdMove,
        revisions: &Revisions,
        client_config: &Result<Value, Problem>,
        mover: impl FnOnce() -> Mover,
    ) {
        let Some(outline) = &self.outline else { return };
        let is_same = |job: &&MoveJob| {
            job.crd_move == crd_move
                && job.revision_ids == revisions.ids()
                && job.client_config == *client_config
        };
        let same_job = self.job.as_ref().filter(is_same);
        match same_job.map(|job| job.result.get()) {
            // The same move is still under way.
            Some(None) => return,
            // It has succeeded, and the CRD has not changed since.
            Some(Some((_, Ok(generation)))) if *generation >= outline.generation => return,
            // It has failed, and is tried again once its backoff has passed.
            Some(Some((ended, Err(problem)))) => {
                let failures = self.failure.as_ref().map_or(0, |(_, count)| *count);
                let pause = backoff(
                    failures,
                    Duration::from_millis(500),
                    Duration::from_secs(60),
                );
                if ended.elapsed() < pause {
                    return;
                }
                self.failure = Some((problem.clone(), failures + 1));
            }
            _ => self.failure = None,
        }

        let mover = mover();
        let result = Arc::<OnceLock<_>>::default();
        let slot = result.clone();
        let wake = self.wake.clone();
        let task = oarlock_kube::task::spawn("changes a CRD", async move {
            let made = mover.make(crd_move).await;
            slot.get_or_init(|| (Instant::now(), made));
            wake.notify_one();
        });
        self.job = Some(MoveJob {
            crd_move,
            revision_ids: revisions.ids(),
            client_config: client_config.clone(),
            result,
            _task: task,
        });
    }

    pub fn give_up_move(&mut self) {
        self.job = None;
    }
}
