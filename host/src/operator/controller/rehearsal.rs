//! The rehearsal of a controller's candidate, which runs in the background.

use std::sync::Arc;

use oarlock_core::{model::Object, rollout::Rehearsed};
use oarlock_engine::{Revision, Tally, rehearse_fleet};
use oarlock_kube::{Strays, clock};
use tokio::sync::Notify;

use super::child_crds::ChildCrdWork;
use crate::operator::{job::Job, reconciler::ServingConfig};

/// Its subject is the candidate's id, and the generation of the spec.
pub type Rehearsal = Job<(Arc<str>, Option<i64>), Rehearsed>;

/// Starts rehearsing the config's candidate, if that is loaded. `wake` is notified when it has ended.
pub fn start(
    config: &Arc<ServingConfig>,
    crds: ChildCrdWork,
    wake: &Arc<Notify>,
) -> Option<Rehearsal> {
    let candidate = config.fleet.candidate()?.clone();
    let config = config.clone();
    Some(Job::start(subject_of(&config)?, wake, move |latest| {
        let rehearsed = rehearse(config.clone(), candidate.clone());
        let crds = crds.clone();
        async move {
            let crd_objections = crds.objections().await;
            if let Some(rehearsed) = rehearsed.await {
                latest.set(Rehearsed {
                    crd_objections,
                    ..rehearsed
                });
            }
        }
    }))
}

/// The subject of a [`Rehearsal`] under this config, or `None` if no candidate is loaded.
pub fn subject_of(config: &ServingConfig) -> Option<(Arc<str>, Option<i64>)> {
    Some((
        config.fleet.candidate()?.id.clone(),
        config.controller.generation,
    ))
}

/// `None` if the host is shutting down.
async fn rehearse(config: Arc<ServingConfig>, candidate: Revision) -> Option<Rehearsed> {
    let mut parents = config.parents.all();
    let version = candidate.version();
    parents.retain(|parent| config.fleet.assignment.takes_part(parent, &version));
    let current = config.fleet.current().cloned();
    let now = clock::now();
    let strays = Strays::new(&config.api, &config.caches, &config.fleet.grant.controller);
    let find_stray = strays.finder();
    let input_for = move |listed: Object| {
        // Take the latest parent, so that a long rehearsal does not compare an old spec with new
        // children.
        let parent = config.parents.get(&listed.key).unwrap_or(listed);
        config
            .fleet
            .input(&candidate, parent, config.caches.clone(), now)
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
