//! One WasmPolicy: loads its revisions, decides which is in force, and writes its status.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use oarlock_core::{
    api::{PolicySpec, PolicyStatus, RevisionRecord, Target, WasmPolicy},
    guest::PluginType,
    model::{Grant, Object, Problem, marks, parse_resource, quick_hash, reason::LOADING},
    plan::policy_rollout::{self, Facts},
};
use oarlock_engine::{Policy, Revision};
use oarlock_kube::{ApiError, Cache, Caches};
use tokio::{
    sync::{Notify, Semaphore},
    time::Instant,
};

use super::{
    audit::{self, Auditor},
    counting_listener,
    rehearsal::Rehearsal,
};
use crate::operator::{
    HostContext,
    context::plugin_threads,
    report::Reporter,
    revisions::{Load, RevisionLoader},
    telemetry::Series,
};

/// How long parents and admission requests wait for a new policy to load. After that, it counts as
/// failed until it has loaded.
const FIRST_LOAD_GRACE: Duration = Duration::from_secs(60);

/// The state that is kept for one WasmPolicy.
pub struct PolicyTask {
    pub uid: Box<str>,
    revisions: RevisionLoader,
    /// The caches of the spec's reads.
    caches: Caches,
    /// The caches that the policy in force reads. They differ from `caches` only while a rollout holds
    /// back a change to `spec.reads`.
    pub caches_in_force: Caches,
    /// The service account that the caches were started with.
    service_account: String,
    series: Arc<Series>,
    /// Counts the changes to the objects that the policy reads.
    read_changes: Arc<AtomicU64>,
    pub plugin_threads: Arc<Semaphore>,
    created: Instant,
    reporter: Reporter,
    /// The policy in force, and a hash of its spec.
    pub serving: Option<(Arc<Policy>, u64)>,
    pub is_audited: bool,
    auditor: Option<Auditor>,
    /// Whether an auditor has been started before. Only the first may skip an audit because the status
    /// has a recent one. A later one is started by a change, so it audits at once.
    has_audited: bool,
    rehearsal: Option<Rehearsal>,
}

const STILL_LOADING: &str = "it is still loading";

fn is_still_loading(revision: &Result<Revision, String>) -> bool {
    revision.as_ref().is_err_and(|cause| cause == STILL_LOADING)
}

/// Why the API server does not call a policy that applies to admission, if it does not.
fn why_not_called(host: &HostContext, name: &str, spec: &PolicySpec) -> Option<Problem> {
    if !spec.applies_to.contains(&Target::Admission) || host.shard.is_some() {
        return None;
    }
    let message = match &*host.refused_webhooks.borrow() {
        Some(refused) => format!(
            "the API server refuses its match, and keeps the last that it accepted, if any: {}",
            refused.get(name)?
        ),
        None => "it judges no API request, since the host serves no webhook; set the chart's \
                 webhook.enabled, or pass --webhook-listen"
            .to_owned(),
    };
    Some(Problem::stalled("NotCalled", message))
}

/// What [`PolicyTask::update`] has worked out, for [`PolicyTask::write_status`].
pub struct NextStatus {
    status: PolicyStatus,
    /// Why the policy is not ready, if it is not.
    obstacle: Option<Problem>,
}

impl PolicyTask {
    pub fn new(host: &Arc<HostContext>, object: &Object, wake: &Arc<Notify>) -> Self {
        Self {
            uid: object.uid.clone(),
            revisions: RevisionLoader::new(host.clone(), PluginType::Policy, wake.clone()),
            caches: Caches::default(),
            caches_in_force: Caches::default(),
            service_account: String::new(),
            series: Series::of("policy", &object.key.name),
            read_changes: Arc::default(),
            plugin_threads: Arc::new(plugin_threads()),
            created: Instant::now(),
            reporter: Reporter::new(host),
            serving: None,
            is_audited: true,
            auditor: None,
            has_audited: false,
            rehearsal: None,
        }
    }

    /// Whether the policy in force has a namespace selector.
    pub fn selects_namespaces(&self) -> bool {
        self.serving
            .as_ref()
            .is_some_and(|(policy, _)| !policy.spec.matches.namespace_selector.is_empty())
    }

    /// This policy's entry in [`super::PolicySet::fingerprints`].
    pub fn fingerprint(&self, knows_namespaces: bool, label_changes: &AtomicU64) -> Option<u64> {
        let (policy, spec_hash) = self.serving.as_ref()?;
        let waits = is_still_loading(&policy.revision) && self.created.elapsed() < FIRST_LOAD_GRACE;
        if waits || (self.selects_namespaces() && !knows_namespaces) {
            return None;
        }
        let labels = if self.selects_namespaces() {
            Some(label_changes.load(Ordering::Relaxed))
        } else {
            None
        };
        let revision = policy.revision.as_ref().map(|revision| &revision.id);
        let reads = self.read_changes.load(Ordering::Relaxed);
        Some(quick_hash((&self.uid, spec_hash, revision, reads, labels)))
    }

    /// Brings the policy up to date with its resource. Only a host that `leads` rehearses, audits and
    /// moves a rollout on. Any other follows the status.
    pub fn update(
        &mut self,
        host: &Arc<HostContext>,
        object: &Object,
        leads: bool,
        wake: &Arc<Notify>,
    ) -> NextStatus {
        let mut status: PolicyStatus = serde_json::from_value(object.status()).unwrap_or_default();
        let resource = match parse_resource::<WasmPolicy>(object) {
            Ok(resource) => resource,
            Err(problem) => {
                return NextStatus {
                    status,
                    obstacle: Some(problem),
                };
            }
        };

        let spec = &resource.spec;
        let account = resource.service_account();
        if self.service_account != account {
            self.service_account = account;
            self.caches = Caches::default();
            self.caches_in_force = Caches::default();
        }
        let (caches, unready) = self.caches_for(host, resource.name(), spec, &self.caches, wake);
        self.caches = caches;

        let stored: Vec<_> = status.candidate.iter().chain(&status.current).collect();
        let wanted = self
            .revisions
            .follow(&spec.plugin, &spec.config, object.generation, &stored);
        if leads {
            let loaded = wanted.loaded.as_ref().filter(|_| unready.is_none());
            self.roll_out(host, &resource, loaded, &mut status, wake);
        } else {
            self.rehearsal = None;
        }

        let obstacle = if spec.rollout.is_none() {
            self.caches_in_force = self.caches.clone();
            let grant = Policy::grant(resource.name(), spec, &host.namespace);
            self.serve(grant, spec, wanted, unready, &mut status)
        } else {
            let of_current = self.serve_current(host, &resource, &status, wake);
            let loading = wanted
                .is_pending()
                .then(|| Problem::waiting(LOADING, STILL_LOADING));
            let of_rollout = policy_rollout::obstacle(resource.name(), &status);
            wanted
                .obstacle()
                .or(unready)
                .or(loading)
                .or(of_rollout)
                .or(of_current)
        };

        self.is_audited = spec.applies_to.contains(&Target::Audit);
        let of_audit = self.audit(host, &resource, leads, &mut status, wake);
        let obstacle = obstacle
            .or(why_not_called(host, resource.name(), spec))
            .or(of_audit);
        self.series.set_ready(obstacle.is_none());
        NextStatus { status, obstacle }
    }

    /// Puts in force what the status of a policy with `spec.rollout` says. Returns what is in the way.
    fn serve_current(
        &mut self,
        host: &HostContext,
        resource: &WasmPolicy,
        status: &PolicyStatus,
        wake: &Arc<Notify>,
    ) -> Option<Problem> {
        let in_force = policy_rollout::spec_in_force(&resource.spec, status);
        let Some((spec, current)) = in_force.zip(status.current.as_ref()) else {
            self.serving = None;
            return None;
        };
        let old = if spec.reads == resource.spec.reads {
            &self.caches
        } else {
            &self.caches_in_force
        };
        let (caches, unready) = self.caches_for(host, resource.name(), &spec, old, wake);
        self.caches_in_force = caches;

        let grant = Policy::grant(resource.name(), &spec, &host.namespace);
        let current = self.revisions.recall(current);
        self.serve(grant, &spec, current, unready, &mut status.clone())
    }

    /// Takes one step of the rollout, and starts the rehearsal that it waits for.
    fn roll_out(
        &mut self,
        host: &Arc<HostContext>,
        resource: &WasmPolicy,
        wanted: Option<&(Revision, RevisionRecord)>,
        status: &mut PolicyStatus,
        wake: &Arc<Notify>,
    ) {
        let generation = resource.metadata.generation;
        let subject = wanted.map(|(_, record)| (record.revision.clone(), generation));
        self.rehearsal
            .take_if(|rehearsal| Some(&rehearsal.subject) != subject.as_ref());

        let had_candidate = status.candidate.is_some();
        let annotations = resource.metadata.annotations.as_ref();
        let approval = annotations.and_then(|all| all.get(marks::APPROVE));
        let facts = Facts {
            spec: &resource.spec,
            generation,
            approval: approval.map(String::as_str),
            wanted: wanted.map(|(_, record)| record),
            rehearsed: self.rehearsal.as_ref().and_then(Rehearsal::result),
        };
        policy_rollout::step(status, facts);
        // The result is kept until the status that follows from it has been stored.
        if !had_candidate && status.candidate.is_none() {
            self.rehearsal = None;
        }

        if self.rehearsal.is_none()
            && policy_rollout::needs_rehearsal(status, generation)
            && let Some(((revision, _), subject)) = wanted.zip(subject)
        {
            let spec = &resource.spec;
            let candidate = Policy::new(
                Policy::grant(resource.name(), spec, &host.namespace),
                spec.clone(),
                Ok(revision.clone()),
                Arc::new(self.caches.clone()),
            );
            let account = resource.service_account();
            let rehearsal =
                Rehearsal::start(host.clone(), subject, candidate, account, wake.clone());
            self.rehearsal = Some(rehearsal);
        }
    }

    /// Keeps the audits of the policy in force going, and puts the latest into the status. Returns why
    /// they fail, if they do.
    fn audit(
        &mut self,
        host: &Arc<HostContext>,
        resource: &WasmPolicy,
        leads: bool,
        status: &mut PolicyStatus,
        wake: &Arc<Notify>,
    ) -> Option<Problem> {
        if !self.is_audited {
            status.audit = None;
        }
        // Each early return below drops the auditor, which ends its audits.
        let running = self.auditor.take();
        let (policy, _) = self.serving.as_ref().filter(|_| leads && self.is_audited)?;
        let in_force = policy_rollout::spec_in_force(&resource.spec, status);
        if in_force.as_ref() != Some(&policy.spec) {
            return None;
        }
        let revision = policy.revision.as_ref().ok()?.id.to_string();
        let subject = (revision, resource.metadata.generation);

        let auditor = match running.filter(|auditor| auditor.audits(&subject, &policy.spec)) {
            Some(auditor) => auditor,
            None => {
                let api = host.impersonate(&resource.service_account(), &self.series);
                let stored = status.audit.as_ref().filter(|_| !self.has_audited);
                Auditor::start(
                    host.clone(),
                    api.ok()?,
                    policy,
                    subject,
                    stored,
                    wake.clone(),
                )
            }
        };
        self.has_audited = true;
        match self.auditor.insert(auditor).latest() {
            Some(Ok(latest)) => status.audit = Some(latest),
            Some(Err(problem)) => return Some(problem),
            None => {}
        }
        let latest = status
            .audit
            .as_ref()
            .filter(|it| it.observed_generation == resource.metadata.generation)?;
        if latest.message.is_empty() {
            return None;
        }
        Some(audit::incomplete(&latest.message))
    }

    /// Puts the spec and the revision of `load` in force together, once the revision and the caches of
    /// its reads have loaded. Until then, an earlier policy that works stays in force. Returns what is
    /// in the way.
    fn serve(
        &mut self,
        grant: Grant,
        spec: &PolicySpec,
        load: Load,
        unready: Option<Problem>,
        status: &mut PolicyStatus,
    ) -> Option<Problem> {
        let fallback = status
            .current
            .as_ref()
            .filter(|_| load.loaded.is_none())
            .map(|record| self.revisions.recall(record));
        let is_loading = load.is_pending() || fallback.as_ref().is_some_and(|it| it.is_pending());
        let loading = is_loading.then(|| Problem::waiting(LOADING, STILL_LOADING));
        let obstacle = load.obstacle().or(unready.clone()).or(loading);

        let caches_are_loading = unready.as_ref().is_some_and(|it| it.reason == LOADING);
        let revision = match (load.revision().or_else(|| fallback?.revision()), &unready) {
            (Some(revision), None) => Ok(revision),
            _ if is_loading || caches_are_loading => Err(STILL_LOADING.to_owned()),
            _ => Err(unready
                .as_ref()
                .or(obstacle.as_ref())
                .map(|it| it.message.clone())
                .unwrap_or_default()),
        };

        let is_swapping = load.is_pending() || is_still_loading(&revision);
        let has_working_policy = self
            .serving
            .as_ref()
            .is_some_and(|(policy, _)| policy.revision.is_ok());
        if !is_swapping || !has_working_policy {
            if revision.is_ok()
                && let Some((_, record)) = load.loaded
            {
                status.current = Some(record);
            }
            self.put_in_force(grant, spec, revision);
        }
        obstacle
    }

    /// Returns the caches of a spec's reads, keeping those of `old` that still fit, and why they cannot
    /// be relied on yet.
    fn caches_for(
        &self,
        host: &HostContext,
        name: &str,
        spec: &PolicySpec,
        old: &Caches,
        wake: &Arc<Notify>,
    ) -> (Caches, Option<Problem>) {
        match host.impersonate(&self.service_account, &self.series) {
            Ok(api) => {
                let grant = Policy::grant(name, spec, &host.namespace);
                let listener = |_| counting_listener(&self.read_changes, wake, false);
                let caches = Caches::start(&api, &grant, None, old, listener);
                let unready = caches.unready();
                (caches, unready)
            }
            // A policy that reads nothing impersonates nobody, so it need not wait to learn who the
            // host is.
            Err(problem) if !problem.stalled && spec.reads.is_empty() => (old.clone(), None),
            Err(problem) => (old.clone(), Some(problem)),
        }
    }

    fn put_in_force(
        &mut self,
        grant: Grant,
        spec: &PolicySpec,
        revision: Result<Revision, String>,
    ) {
        let policy = Policy::new(
            grant,
            spec.clone(),
            revision,
            Arc::new(self.caches_in_force.clone()),
        );
        let series = self.series.clone();
        let policy = policy.observed_by(Arc::new(move |verdict, usage| {
            series.judged(verdict, usage)
        }));
        self.serving = Some((Arc::new(policy), quick_hash(serde_json::json!(spec))));
    }

    /// Writes the status if it has changed. Returns false if it is held back while the policy loads.
    pub async fn write_status(
        &mut self,
        host: &HostContext,
        cache: &Cache,
        object: &Object,
        next: NextStatus,
    ) -> Result<bool, ApiError> {
        let NextStatus {
            mut status,
            obstacle,
        } = next;
        let ready = format!(
            "the revision {} serves",
            status
                .current
                .as_ref()
                .map_or("", |current| &current.revision)
        );
        let old = &status.conditions;
        if self.reporter.is_short_load(object, old, obstacle.as_ref()) {
            return Ok(false);
        }

        status.conditions = Reporter::conditions(object, old, obstacle.as_ref(), &ready);
        status.observed_generation = object.generation;
        if serde_json::json!(status) != object.status() {
            self.reporter
                .write(host, cache, object, &status, obstacle.as_ref())
                .await?;
        }
        Ok(true)
    }
}
