//! Whether this host can do all that the running ones do. Until it can, it is not ready and lets them lead. So a
//! rolling update waits for it, and one whose new Pods cannot load a plugin leaves the old ones serving.
//!
//! A host is *fit* once it has loaded every revision that a status names, except those that the leader has failed to
//! load too. It then stays fit, since whatever comes later is as new to the other hosts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicU64, Ordering},
};

use oarlock_core::api::Condition;
use oarlock_kube::{Candidacy, Election};
use tokio::sync::watch;

use super::telemetry::ReadinessGate;

/// The most revisions that a Lease lists.
const MOST_LISTED: usize = 1000;

/// Something that this host does not have.
#[derive(Clone, Debug, PartialEq)]
pub enum Lack {
    Loading,
    Failed {
        revision: String,
        cause: String,
        /// The status says already that some revision cannot be loaded.
        is_reported: bool,
    },
}

impl Lack {
    /// `conditions` are those that are stored for the revision's controller or policy.
    pub fn failed(revision: &str, cause: &str, conditions: &[Condition]) -> Self {
        let reasons = [
            "RevisionLost",
            "SourceFailed",
            "InvalidPlugin",
            "InvalidConfig",
        ];
        Self::Failed {
            revision: revision.into(),
            cause: cause.into(),
            is_reported: conditions.iter().any(|it| reasons.contains(&&*it.reason)),
        }
    }
}

/// What each part of the host lacks. The key is a number that is unique to the part's reporter, and the part's name.
#[derive(Clone, Default)]
pub struct Lacks(watch::Sender<BTreeMap<(u64, String), Vec<Lack>>>);

/// Reports for one part of the host until it is dropped.
pub struct LackReporter {
    lacks: Lacks,
    key: (u64, String),
}

impl Lacks {
    /// The part counts as loading until it reports otherwise.
    pub fn reporter(&self, name: String) -> LackReporter {
        // A resource that is made again has a new task while the old one is still ending.
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let reporter = LackReporter {
            lacks: self.clone(),
            key: (NEXT.fetch_add(1, Ordering::Relaxed), name),
        };
        reporter.report(vec![Lack::Loading]);
        reporter
    }

    /// The reasons why the host is not fit. Each comes with `true` for a failed load, or `false` for a load under way.
    /// A revision that the leader has failed to load too is no reason. `leader_lacks` is `None` if the leader does not
    /// list such revisions, as one of format 1 or 2 does not. A failure is then excused if the status reports one.
    fn objections(&self, leader_lacks: Option<&BTreeSet<String>>) -> Vec<(bool, String)> {
        let all = self.0.borrow();
        let each = all
            .iter()
            .flat_map(|((_, name), lacks)| lacks.iter().map(move |lack| (name, lack)));
        each.filter_map(|(name, lack)| match lack {
            Lack::Loading => Some((false, format!("{name} is being loaded"))),
            Lack::Failed {
                revision,
                is_reported,
                ..
            } if leader_lacks.map_or(*is_reported, |all| all.contains(revision)) => None,
            Lack::Failed {
                revision, cause, ..
            } => Some((
                true,
                format!("{name} has served the revision {revision}, and on this host {cause}"),
            )),
        })
        .collect()
    }

    fn failed_revisions(&self) -> BTreeSet<String> {
        let all = self.0.borrow();
        let failed = all.values().flatten().filter_map(|lack| match lack {
            Lack::Loading => None,
            Lack::Failed { revision, .. } => Some(revision.clone()),
        });
        failed.take(MOST_LISTED).collect()
    }
}

impl LackReporter {
    /// Replaces what this part lacks. An empty list means that it lacks nothing.
    pub fn report(&self, lacks: Vec<Lack>) {
        self.lacks.0.send_if_modified(|all| match lacks.is_empty() {
            true => all.remove(&self.key).is_some(),
            false => all.insert(self.key.clone(), lacks.clone()) != Some(lacks),
        });
    }
}

impl Drop for LackReporter {
    fn drop(&mut self) {
        self.report(Vec::new());
    }
}

/// Keeps the host's candidacy up to date, and opens the gate once it is fit. The future never ends.
pub fn judge(
    lacks: Lacks,
    election: &Election,
    mut gate: ReadinessGate,
) -> impl Future<Output = ()> + use<> {
    let candidacy = election.candidacy.clone();
    let mut leader_lacks = election.leader_lacks.subscribe();
    let mut changes = lacks.0.subscribe();
    async move {
        let mut is_fit = false;
        let mut logged = BTreeSet::new();
        loop {
            if !is_fit {
                let objections = lacks.objections(leader_lacks.borrow_and_update().as_ref());
                for (is_failure, objection) in &objections {
                    if *is_failure && logged.insert(objection.clone()) {
                        tracing::warn!(
                            "not ready, unless the leader has the same fault: {objection}"
                        );
                    }
                }
                is_fit = objections.is_empty();
                gate.set_reasons(
                    objections
                        .into_iter()
                        .map(|(_, objection)| objection)
                        .collect(),
                );
            }
            let next = Candidacy {
                is_fit,
                lacks: lacks.failed_revisions(),
            };
            candidacy.send_if_modified(|old| std::mem::replace(old, next.clone()) != next);
            tokio::select! {
                _ = changes.changed() => {}
                Ok(()) = leader_lacks.changed() => {}
            }
        }
    }
}
