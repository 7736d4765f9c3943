//! Tries one change on the API server, by way of the executor, and says what the reply means.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use oarlock_core::{
    children::{Conclusion, Plan, Stage},
    model::{Grant, GroupKind, Mask, Object, ObjectKey, Problem, View, reason},
};
use oarlock_executor::{Executor, LastSent, backend::DryRun};
use oarlock_kube::{Api, ApiError, Caches, Resource, clock};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{change::Verb, effect::Effect};

/// How often a change is tried again with objects that have been read afresh.
const MOST_CONFLICTS: usize = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// One change that is to be tried, with what is needed to judge a refusal.
pub(crate) struct Probe {
    pub parent: Object,
    pub verb: Verb,
    pub key: ObjectKey,
    plan: Plan,
    /// The parent's other changes. A dry run is made without them.
    others: Vec<(Verb, ObjectKey)>,
    mask: Mask,
}

impl Probe {
    /// `None` if the change at this index has nothing to try.
    pub fn of(effect: &Effect, index: usize) -> Option<Self> {
        let change = &effect.changes[index];
        let others = effect.changes.iter().filter(|it| it.key != change.key);
        Some(Self {
            plan: Plan::clone(change.plan.as_ref()?),
            parent: effect.parent.clone(),
            verb: change.verb,
            key: change.key.clone(),
            others: others.map(|it| (it.verb, it.key.clone())).collect(),
            mask: effect.mask.clone(),
        })
    }
}

/// What a dry run has shown.
pub(crate) enum Outcome {
    /// It holds the object as the change would leave it, unless that is gone.
    Accepted(Option<Value>),
    Refused(Problem),
    /// A dry run cannot show whether the write will succeed, for this cause.
    Untried(&'static str),
    /// The API server or one of its webhooks is down. It holds the error.
    Unanswered(String),
}

impl Outcome {
    pub fn is_judged(&self) -> bool {
        matches!(self, Self::Accepted(_) | Self::Refused(_))
    }
}

/// Sends a rehearsal's dry runs.
pub struct DryRunner {
    /// The client of the controller's service account.
    pub account: Api,
    /// For a command: the user's own client. It stands in for the account if the user may not act as that, or if
    /// `is_granted` is false and the account lacks a right.
    pub user: Option<Api>,
    /// Whether the account has been given all the rights that the candidate asks for.
    pub is_granted: bool,
    pub caches: Arc<Caches>,
    pub grant: Arc<Grant>,
    pub parent_resource: Arc<Resource>,
    /// The names of the CRDs that the rollout changes before its first step.
    pub changing_crds: Vec<String>,
    /// For how long requests are repeated whose error may pass. Each is repeated at least twice.
    pub patience: Duration,
}

/// What the dry runs of one rehearsal have in common.
pub(crate) struct DryRuns<'a> {
    runner: &'a DryRunner,
    /// Since when requests have been repeated without one succeeding on a repeat.
    failing_since: Mutex<Option<Instant>>,
    may_not_impersonate: AtomicBool,
    /// Whether the user's client has had a dry run judged.
    pub has_used_own_credentials: AtomicBool,
}

/// How one execution of a probe's plan has ended.
enum Execution {
    Succeeded(Option<Value>),
    Conflicted,
    /// The error is `None` if no request has failed, as when the kind is not served.
    Failed(Problem, Option<ApiError>),
}

impl<'a> DryRuns<'a> {
    pub fn new(runner: &'a DryRunner) -> Self {
        Self {
            runner,
            failing_since: Mutex::default(),
            may_not_impersonate: AtomicBool::new(false),
            has_used_own_credentials: AtomicBool::new(false),
        }
    }

    pub async fn try_change(&self, probe: &mut Probe) -> Outcome {
        let runner = self.runner;
        let mut user =
            (runner.user.as_ref()).filter(|_| self.may_not_impersonate.load(Ordering::Relaxed));
        let mut conflicts = 0;
        let mut pause = FIRST_PAUSE;
        loop {
            let api = user.unwrap_or(&runner.account);
            let outcome = match self.execute(api, probe).await {
                Execution::Succeeded(after) => {
                    self.failing_since.lock().take_if(|_| pause > FIRST_PAUSE);
                    Outcome::Accepted(after)
                }
                Execution::Conflicted => {
                    conflicts += 1;
                    if conflicts <= MOST_CONFLICTS && self.read_again(api, probe).await.is_some() {
                        continue;
                    }
                    Outcome::Untried("it has changed since it was rehearsed")
                }
                // No CRD will ever serve a version that Kubernetes has dropped.
                Execution::Failed(problem, None)
                    if problem.stalled || probe.key.kind.is_built_in() =>
                {
                    self.refusal(probe, problem, None)
                }
                Execution::Failed(_, None) => Outcome::Untried("its CRD does not exist yet"),
                Execution::Failed(_, Some(error)) if user.is_some() && error.lacks_rights() => {
                    Outcome::Untried("your credentials do not allow a dry run of it")
                }
                Execution::Failed(_, Some(error))
                    if runner.user.is_some()
                        && (error.may_not_impersonate()
                            || (error.lacks_rights() && !runner.is_granted)) =>
                {
                    self.may_not_impersonate
                        .fetch_or(error.may_not_impersonate(), Ordering::Relaxed);
                    user = runner.user.as_ref();
                    continue;
                }
                Execution::Failed(_, Some(error))
                    if may_pass(&error) && self.has_patience_for(pause) =>
                {
                    tokio::time::sleep(pause).await;
                    pause *= 2;
                    continue;
                }
                Execution::Failed(problem, Some(error)) if is_outage(&error) => {
                    Outcome::Unanswered(problem.message)
                }
                Execution::Failed(problem, Some(error)) => {
                    self.refusal(probe, problem, Some(&error))
                }
            };
            self.has_used_own_credentials
                .fetch_or(outcome.is_judged() && user.is_some(), Ordering::Relaxed);
            return outcome;
        }
    }

    fn has_patience_for(&self, pause: Duration) -> bool {
        let since = *self.failing_since.lock().get_or_insert_with(Instant::now);
        pause <= FIRST_PAUSE * 2 || since.elapsed() + pause < self.runner.patience
    }

    async fn execute(&self, api: &Api, probe: &Probe) -> Execution {
        let runner = self.runner;
        let backend = DryRun::new(api, &runner.caches);
        let mut executor = Executor::new(
            &backend,
            &runner.grant,
            &runner.parent_resource,
            &probe.parent,
        );
        let mut misfit = None;
        if probe.verb == Verb::Status {
            let conclusion = Conclusion {
                stage: Stage::Serve,
                plan: Ok(&probe.plan),
                mask: &probe.mask,
                now: clock::now(),
            };
            let (old, mut last_sent) = (probe.parent.status(), LastSent::default());
            let obstacle = executor.write_status(conclusion, &old, None, &mut last_sent);
            misfit = obstacle
                .await
                .filter(|it| it.reason == reason::INVALID_OUTPUT);
        } else {
            executor.execute(&probe.plan, Stage::Serve).await.ok();
        }

        let error = executor.first_error();
        let written = executor.finish();
        match written.failures.into_iter().next().or(misfit) {
            Some(mut problem) => {
                probe.mask.text(&mut problem.message);
                Execution::Failed(problem, error)
            }
            None if written.stale => Execution::Conflicted,
            None => Execution::Succeeded(backend.after(&probe.key)),
        }
    }

    /// Puts the latest versions of the parent and the child into the probe. Returns `None` if one of them is another
    /// object by now.
    async fn read_again(&self, api: &Api, probe: &mut Probe) -> Option<()> {
        let update = async |resource: &Resource, seen: &mut Object| {
            let live = Object::parse(api.get(resource, &seen.key).await.ok()??).ok()?;
            (live.uid == seen.uid).then(|| *seen = live)
        };
        update(&self.runner.parent_resource, &mut probe.parent).await?;
        let child = match probe.plan.steps.first_mut() {
            Some(step) => Some(step.existing.as_mut()?),
            None => probe.plan.deletes.first_mut(),
        };
        if let Some(child) = child {
            let resource = self.runner.caches.children(&child.key.kind)?.resource()?;
            update(&resource, child).await?;
        }
        Some(())
    }

    /// The API server has refused the change. That counts, unless the rollout itself may remove the cause.
    fn refusal(&self, probe: &Probe, problem: Problem, error: Option<&ApiError>) -> Outcome {
        let runner = self.runner;
        let kind = &probe.key.kind;
        let plural = runner.caches.plural(kind);
        let crd = format!("{plural}.{}", kind.group);
        let is_its_crd = |(_, key): &(Verb, ObjectKey)| key.kind.is_crd() && *key.name == crd;
        if runner.changing_crds.contains(&crd) || probe.others.iter().any(is_its_crd) {
            let is_about_schema = error.is_none_or(|it| it.code != 403);
            if is_about_schema && (probe.key != probe.parent.key || probe.verb == Verb::Status) {
                return Outcome::Untried("its CRD is changed first");
            }
        }
        match error.and_then(|error| excuse(probe, error)) {
            Some(cause) => Outcome::Untried(cause),
            None => Outcome::Refused(Problem::stalled(&problem.reason, problem.message)),
        }
    }
}

/// Whether the request may succeed if it is only repeated. New RBAC takes a moment to come into effect.
fn may_pass(error: &ApiError) -> bool {
    is_outage(error) || error.lacks_rights()
}

/// Whether the error says nothing about the write.
fn is_outage(error: &ApiError) -> bool {
    matches!(error.code, 0 | 401 | 408 | 429 | 500..) && !error.is_misfit()
}

/// Why a refused write may succeed in the rollout all the same.
fn excuse(probe: &Probe, error: &ApiError) -> Option<&'static str> {
    let key = &probe.key;
    let says = |words: &str| error.message.contains(words);
    let any_other = |test: &dyn Fn(Verb, &ObjectKey) -> bool| {
        probe.others.iter().any(|(verb, other)| test(*verb, other))
    };
    let is_beside = |other: &ObjectKey, kind: &GroupKind| {
        other.kind == *kind && other.namespace == key.namespace
    };
    let [quota, limits] = ["ResourceQuota", "LimitRange"].map(|it| GroupKind::new("v1", it));

    let is_its_namespace = |other: &ObjectKey| *other == ObjectKey::of_namespace(&key.namespace);
    let message = error.message.to_lowercase();
    let is_missed = |verb: Verb, other: &ObjectKey| {
        let (kind, name) = (other.kind.kind.to_lowercase(), &other.name);
        // A binding whose role is missing is refused under the binding's own resource.
        let is_role = kind.ends_with("role") && key.kind.group == other.kind.group;
        let kind = if is_role { "k8s.io" } else { &kind };
        let phrases = [
            format!("{kind} \"{name}\" not found"),
            format!("no {kind} with name {name} was found"),
        ];
        verb.is_create() && phrases.iter().any(|it| message.contains(it))
    };
    let makes_room = |verb: Verb, other: &ObjectKey| {
        is_beside(other, &quota) || (verb == Verb::Update && is_beside(other, &key.kind))
    };
    let frees_address = |verb: Verb, other: &ObjectKey| other.kind == key.kind && !verb.is_create();

    if error.is_namespace_terminating() {
        Some("its Namespace is being deleted")
    } else if error.is_namespace_missing() && any_other(&|_, other| is_its_namespace(other)) {
        Some("its Namespace does not exist yet")
    } else if error.is_namespace_missing() {
        Some("its Namespace does not exist, and is not among its parent's children")
    } else if says("does not support dry run") {
        Some("an admission webhook does not take dry runs")
    } else if any_other(&is_missed) {
        Some("an object that it needs does not exist yet")
    } else if error.is_over_quota() && any_other(&makes_room) {
        Some("another of its parent's changes may make room in the quota")
    } else if says("already allocated") && any_other(&frees_address) {
        Some("another of its parent's changes may free its node port or address")
    } else if error.code == 403
        && any_other(&|_, other| is_its_namespace(other) || is_beside(other, &limits))
    {
        Some("the rules of its Namespace change too")
    } else {
        None
    }
}
