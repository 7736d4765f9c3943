//! What one WasmPolicy has in force on this host. A policy that works is only ever replaced by one that is
//! ready to judge.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use oarlock_core::{
    api::{Condition, Mode, PolicySpec, WasmPolicy},
    model::{Object, Problem, quick_hash, reason::LOADING},
};
use oarlock_engine::{NotLoaded, Policy, Revision};
use oarlock_kube::{CacheEvent, Caches, Listener, clock};
use tokio::{
    sync::{Notify, Semaphore},
    time::Instant,
};

use super::{InForce, PolicyReadiness, trail};
use crate::operator::{HostContext, context::plugin_threads, fitness::Lack, telemetry::Series};

/// The caches of one spec's reads.
#[derive(Clone, Default)]
pub struct ReadCaches {
    pub caches: Caches,
    /// The service account that they were started with.
    account: String,
    /// Why they cannot be started.
    fault: Option<Problem>,
}

impl ReadCaches {
    /// Why the caches must be waited for.
    pub fn unready(&self) -> Option<Problem> {
        self.fault.clone().or_else(|| self.caches.unready())
    }
}

/// Holds the policy that one task has in force, and decides whether an offered one may replace it.
pub struct Serving {
    host: Arc<HostContext>,
    wake: Arc<Notify>,
    uid: Box<str>,
    series: Arc<Series>,
    created: Instant,
    /// Counts the changes to the objects that the policy reads.
    read_changes: Arc<AtomicU64>,
    /// The webhook's threads for the enforced rules, and those for the advisory rules.
    plugin_threads: [Arc<Semaphore>; 2],
    /// The policy in force, a hash of its spec, and the caches that it reads.
    current: Option<(Arc<Policy>, u64, ReadCaches)>,
    /// No revision has served yet, on any host.
    pub is_new: bool,
}

impl Serving {
    pub fn new(
        host: &Arc<HostContext>,
        object: &Object,
        series: &Arc<Series>,
        wake: &Arc<Notify>,
    ) -> Self {
        Self {
            host: host.clone(),
            wake: wake.clone(),
            uid: object.uid.clone(),
            series: series.clone(),
            created: Instant::now(),
            read_changes: Arc::default(),
            plugin_threads: [(); 2].map(|()| Arc::new(plugin_threads())),
            current: None,
            is_new: true,
        }
    }

    pub fn policy(&self) -> Option<&Arc<Policy>> {
        self.current.as_ref().map(|(policy, ..)| policy)
    }

    pub fn spec_hash(&self) -> Option<u64> {
        self.current.as_ref().map(|(_, hash, _)| *hash)
    }

    /// How long it is until the next exception in force expires.
    pub fn until_next_expiry(&self) -> Option<Duration> {
        let (now, exceptions) = (clock::now(), self.policy()?.spec.exceptions.iter());
        let next = exceptions
            .filter_map(|it| it.expiry())
            .filter(|it| *it > now)
            .min()?;
        Some(next.duration_since(now).unsigned_abs())
    }

    /// What keeps the policy in force from judging. `revision` is the one that its status names.
    pub fn lack(&self, revision: &str, conditions: &[Condition]) -> Option<Lack> {
        Some(match self.policy()?.revision.as_ref().err()? {
            NotLoaded::Loading => Lack::Loading,
            NotLoaded::Failed(cause) => Lack::failed(revision, cause, conditions),
        })
    }

    /// Whether parents and admission requests still wait for this host's first load of the policy. After the wait, the
    /// policy counts as failed until it has loaded. Every policy is waited for while it is young, and a new enforcing
    /// policy for 60 s. An enforcing policy that has served before is waited for without limit, since otherwise parents
    /// would stall and roll a rollout back.
    pub fn is_in_grace(&self, mode: Mode) -> bool {
        let is_awaited = !self.is_new || self.created.elapsed() < Duration::from_secs(60);
        self.is_young() || (mode == Mode::Enforce && is_awaited)
    }

    /// Whether what was applied together with the policy, such as its module, may have yet to arrive.
    pub fn is_young(&self) -> bool {
        self.created.elapsed() < Duration::from_secs(5)
    }

    pub fn in_force(&self) -> Option<InForce> {
        let (policy, spec_hash, inputs) = self.current.as_ref()?;
        let is_loading = matches!(policy.revision, Err(NotLoaded::Loading));
        let readiness = if is_loading && self.is_in_grace(policy.spec.mode) {
            PolicyReadiness::Loading
        } else if inputs.caches.unready().is_some() {
            PolicyReadiness::CatchingUp
        } else {
            PolicyReadiness::Settled
        };

        let revision = policy.revision.as_ref().map(|revision| &revision.id);
        let reads = (
            self.read_changes.load(Ordering::Relaxed),
            inputs.caches.down_reads().len(),
            &inputs.account,
        );
        Some(InForce {
            policy: policy.clone(),
            spec_hash: *spec_hash,
            fingerprint: quick_hash((
                &self.uid,
                spec_hash,
                revision,
                reads,
                policy.spec.expired_exceptions(clock::now()),
            )),
            readiness,
            is_new: self.is_new,
            plugin_threads: self.plugin_threads.clone(),
        })
    }

    /// Starts the caches of a spec's reads. It keeps those of `old`, and of the policy in force, that still
    /// fit.
    pub fn inputs_for(
        &self,
        resource: &WasmPolicy,
        spec: &PolicySpec,
        old: &[&ReadCaches],
    ) -> ReadCaches {
        let account = resource.service_account();
        let in_force = self.current.iter().map(|(_, _, inputs)| inputs);
        let usable = old
            .iter()
            .copied()
            .chain(in_force)
            .filter(|it| it.account == account);
        let old = Caches::reads_of(usable.map(|it| &it.caches));
        let (caches, fault) = match self.host.impersonate(&account, &self.series) {
            Ok(api) => {
                let grant = Policy::grant(resource.name(), spec, &self.host.namespace);
                let listener = |_| self.read_listener();
                (Caches::start(&api, &grant, None, &old, listener), None)
            }
            // A policy that reads nothing impersonates nobody, so it need not wait to learn who the host is.
            Err(problem) if !problem.stalled && spec.reads.is_empty() => (old, None),
            Err(problem) => (old, Some(problem)),
        };
        ReadCaches {
            caches,
            account,
            fault,
        }
    }

    /// Counts the changes to what the policy reads, and wakes its task.
    fn read_listener(&self) -> Listener {
        let (changes, wake) = (self.read_changes.clone(), self.wake.clone());
        Arc::new(move |event| {
            if matches!(event, CacheEvent::Changed { .. }) {
                changes.fetch_add(1, Ordering::Relaxed);
            }
            wake.notify_one();
        })
    }

    /// Puts a spec in force with this revision, or with the reason why there is none. Returns false if the
    /// policy that is in force stays instead, or if this one cannot judge yet.
    pub fn offer(
        &mut self,
        name: &str,
        spec: &PolicySpec,
        revision: Result<Revision, Problem>,
        inputs: ReadCaches,
    ) -> bool {
        let has_working_policy = self.policy().is_some_and(|it| it.revision.is_ok());
        // Whether the offered spec must wait for its caches. With another account, it waits until the caches are listed
        // and none is down. With the same account and reads as a working policy, it does not wait, since each read
        // waits for its own cache. Otherwise it waits until the caches are listed.
        let must_wait_for_caches = match self.current.as_ref().filter(|_| has_working_policy) {
            Some((_, _, old)) if old.account != inputs.account => {
                inputs.caches.unready().is_some() || !inputs.caches.down_reads().is_empty()
            }
            Some((old, ..)) if old.spec.reads == spec.reads => false,
            _ => inputs.caches.unready().is_some(),
        };
        let revision = match (revision, &inputs.fault) {
            (Ok(revision), None) if !must_wait_for_caches => Ok(revision),
            (Ok(_), None) => Err(NotLoaded::Loading),
            (Err(problem), _) if problem.reason != LOADING => {
                Err(NotLoaded::Failed(problem.message))
            }
            (_, Some(problem)) if problem.reason != LOADING => {
                Err(NotLoaded::Failed(problem.message.clone()))
            }
            _ => Err(NotLoaded::Loading),
        };
        let is_working = revision.is_ok();
        if !is_working && has_working_policy {
            return false;
        }

        let grant = Policy::grant(name, spec, &self.host.namespace);
        let policy = Policy::new(
            grant,
            spec.clone(),
            revision,
            Arc::new(inputs.caches.clone()),
        );
        let (series, name) = (self.series.clone(), name.to_owned());
        let policy = policy.observed_by(Arc::new(move |review, judgement, round| {
            trail::record(&series, &name, review, judgement, round)
        }));
        self.current = Some((
            Arc::new(policy),
            quick_hash(serde_json::json!(spec)),
            inputs,
        ));
        is_working
    }

    pub fn withdraw(&mut self) {
        self.current = None;
    }
}
