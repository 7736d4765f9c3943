//! The rehearsal of a controller's candidate, which runs in the background.

use std::{sync::Arc, time::Duration};

use oarlock_core::{rollout::Rehearsed, timers::timers};
use oarlock_engine::{DecisionInput, Reuse, Revision};
use oarlock_kube::{Strays, clock};
use oarlock_rehearsal::{DryRunner, InputFor};
use tokio::sync::Notify;

use super::child_crds::ChildCrdWork;
use crate::operator::{
    backoff::backoff,
    job::Job,
    reconciler::{Reconciler, ServingConfig},
};

/// The longest time between two rehearsals during an outage.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Its subject is the candidate's id, and the generation of the spec.
pub type Rehearsal = Job<(Arc<str>, Option<i64>), Rehearsed>;

/// Starts rehearsing the config's candidate, if that is loaded. `wake` is notified when it has ended.
pub fn start(
    config: &Arc<ServingConfig>,
    reconciler: &Arc<Reconciler>,
    crds: ChildCrdWork,
    wake: &Arc<Notify>,
) -> Option<Rehearsal> {
    let candidate = config.fleet.candidate()?.clone();
    let (config, reconciler) = (config.clone(), reconciler.clone());
    Some(Job::start(subject_of(&config)?, wake, move |latest| {
        let (config, reconciler) = (config.clone(), reconciler.clone());
        let (candidate, crds) = (candidate.clone(), crds.clone());
        async move {
            // A rehearsal that an outage has cut short is made again, until the outage is over.
            for outages in 0.. {
                let rehearsed = rehearse(
                    config.clone(),
                    reconciler.clone(),
                    candidate.clone(),
                    crds.clone(),
                );
                let Some(rehearsed) = rehearsed.await else {
                    return;
                };
                let is_whole = rehearsed.outage.is_none();
                latest.set(rehearsed);
                if is_whole {
                    return;
                }
                tokio::time::sleep(backoff(outages, timers().patience, LONGEST_PAUSE)).await;
            }
        }
    }))
}

/// The subject of a [`Rehearsal`] under this config, or `None` if no candidate is loaded.
pub fn subject_of(config: &ServingConfig) -> Option<(Arc<str>, Option<i64>)> {
    Some((config.fleet.candidate()?.id.clone(), config.generation))
}

/// `None` if the host is shutting down.
async fn rehearse(
    config: Arc<ServingConfig>,
    reconciler: Arc<Reconciler>,
    candidate: Revision,
    crds: ChildCrdWork,
) -> Option<Rehearsed> {
    let crd_objections = crds.objections().await;
    let mut parents = config.parents.all();
    let version = candidate.version();
    parents.retain(|parent| config.fleet.assignment.takes_part(parent, &version));
    let strays = Strays::new(&config.api, &config.caches, &config.fleet.grant.controller);
    let rehearsal = oarlock_rehearsal::Rehearsal {
        parents,
        find_stray: strays.finder(),
        dry_runner: DryRunner {
            account: config.api.clone(),
            user: None,
            is_granted: true,
            caches: config.caches.clone(),
            grant: config.fleet.grant.clone(),
            parent_resource: config.resource.clone(),
            changing_crds: crds.changing().await,
            patience: timers().patience,
        },
        input_for: inputs(config, reconciler.clone(), candidate),
        shows_every_failure: false,
        tries_each_estimate: false,
        has_live_work: Box::new(move || reconciler.is_busy_with_edits()),
        on_progress: Box::new(|_| {}),
    };
    let report = match rehearsal.run().await {
        Ok(report) => report,
        Err(error) => std::panic::resume_unwind(error.try_into_panic().ok()?),
    };
    if let Some(fault) = strays.fault() {
        tracing::warn!("in the rehearsal, {fault}");
    }
    Some(Rehearsed {
        crd_objections,
        ..report.sum
    })
}

/// Returns the function that builds each parent's input.
fn inputs(
    config: Arc<ServingConfig>,
    reconciler: Arc<Reconciler>,
    candidate: Revision,
) -> Arc<InputFor> {
    let endpoints = Arc::new(config.fleet.endpoints.for_rehearsal());
    let policies = config.fleet.policies.unobserved();
    Arc::new(move |listed| {
        // Take the latest parent, so that a long rehearsal does not compare an old spec with new children.
        let parent = config.parents.get(&listed.key).unwrap_or(listed);
        let reuse = Reuse::of_answer(reconciler.parent_states().memo_of(&parent.key));
        let serving = config
            .revision_for(&parent)
            .or(config.fleet.current())
            .cloned();
        let input = DecisionInput {
            reuse: Some(reuse),
            outside: endpoints.clone(),
            policies: policies.clone(),
            ..(config.fleet).input(&candidate, parent, config.caches.clone(), clock::now())
        };
        (input, serving)
    })
}
