//! The rehearsal of a controller's candidate, which runs in the background.

use std::sync::{Arc, OnceLock};

use oarlock_core::{model::Object, rollout::Rehearsed};
use oarlock_engine::{Revision, Tally, rehearse_fleet};
use oarlock_kube::{Strays, clock};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::operator::reconciler::ServingConfig;

/// A running or finished rehearsal. Dropping it cancels the rehearsal.
pub struct Rehearsal {
    candidate: Arc<str>,
    generation: Option<i64>,
    result: Arc<OnceLock<Rehearsed>>,
    _task: AbortOnDropHandle<()>,
}

impl Rehearsal {
    /// `wake` is notified when it has ended.
    pub fn start(config: Arc<ServingConfig>, candidate: Revision, wake: Arc<Notify>) -> Self {
        let result = Arc::<OnceLock<_>>::default();
        let slot = result.clone();
        Self {
            candidate: candidate.id.clone(),
            generation: config.controller.generation,
            result,
            _task: oarlock_kube::task::spawn("rehearses a revision", async move {
                if let Some(rehearsed) = rehearse(config, candidate).await {
                    slot.get_or_init(|| rehearsed);
                    wake.notify_one();
                }
            }),
        }
    }

    /// Whether this rehearses the config's candidate, under the same generation of the spec.
    pub fn is_for(&self, config: &ServingConfig) -> bool {
        let has_candidate = config
            .candidate
            .as_ref()
            .is_some_and(|candidate| candidate.id == self.candidate);
        has_candidate && config.controller.generation == self.generation
    }

    pub fn result(&self) -> Option<Rehearsed> {
        self.result.get().cloned()
    }
}

/// `None` if the host is shutting down.
async fn rehearse(config: Arc<ServingConfig>, candidate: Revision) -> Option<Rehearsed> {
    let mut parents = config.parents.all();
    parents.retain(|parent| config.assignment.pin_of(parent).is_none());
    let current = config.current.clone();
    let now = clock::now();
    let strays = Strays::new(&config.api, &config.caches, &config.grant.controller);
    let find_stray = strays.finder();
    let input_for = move |listed: Object| {
        // Take the latest parent, so that a long rehearsal does not compare an old spec with new
        // children.
        let parent = config.parents.get(&listed.key).unwrap_or(listed);
        config.decision_input(&candidate, parent, config.caches.clone(), now)
    };
    let mut tally = Tally::default();
    match rehearse_fleet(parents, input_for, current, find_stray, |effect| {
        tally.add(&effect)
    })
    .await
    {
        Ok(()) => {
            if let Some(fault) = strays.fault() {
                tracing::warn!("in the rehearsal, {fault}");
            }
            Some(tally.finish())
        }
        Err(error) => std::panic::resume_unwind(error.try_into_panic().ok()?),
    }
}
