//! Tries one change on the API server, by way of the executor, and says what the reply means.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use oarlock_core::{
    children::{Conclusion, Plan, Stage},
    model::{Grant, Mask, Object, ObjectKey, Problem, View, fields::merge_patch, reason},
};
use oarlock_executor::{Executor, LastSent, backend::DryRun};
use oarlock_kube::{Api, ApiError, Caches, Resource, clock};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    change::{Change, Verb},
    effect::Effect,
    refusal,
};

/// How often a change is tried again with objects that have been read afresh.
const MOST_CONFLICTS: usize = 4;
/// The cause of a change that only the host can try.
pub const NOT_ALLOWED: &str = "your credentials do not allow a dry run of it";
const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// One change that is to be tried, with what is needed to judge a refusal.
pub(crate) struct Probe {
    pub parent: Object,
    pub verb: Verb,
    pub key: ObjectKey,
    plan: Plan,
    /// For a patch: the object, and what it should become.
    patch: Option<(Object, Value)>,
    starts_pods: bool,
    /// The parent's other changes that begin no later than this one. A dry run is made without them.
    pub others: Vec<(Verb, ObjectKey)>,
    pub mask: Mask,
}

impl Probe {
    pub fn manifest(&self) -> Option<&Value> {
        self.plan.steps.first()?.manifest.as_ref()
    }

    /// `None` if the change at this index has nothing to try.
    pub fn of(effect: &Effect, index: usize) -> Option<Self> {
        let change = &effect.changes[index];
        let time = |it: &Change| (it.when, it.round);
        // The parent's own metadata is written last, and a refused write is tried again after that.
        let is_in_time = |it: &Change| time(it) <= time(change) || it.key == effect.parent.key;
        let others = effect
            .changes
            .iter()
            .filter(|it| it.key != change.key && is_in_time(it));
        Some(Self {
            plan: Plan::clone(change.plan.as_ref()?),
            patch: change.live.clone().zip(change.patched.clone()),
            parent: effect.parent.clone(),
            verb: change.verb,
            starts_pods: change.starts_pods,
            key: change.key.clone(),
            others: others.map(|it| (it.verb, it.key.clone())).collect(),
            mask: effect.mask.clone(),
        })
    }
}

/// What a dry run has shown.
pub(crate) enum Outcome {
    Accepted {
        /// The object as the change would leave it, unless that is gone.
        after: Option<Value>,
        warnings: Vec<String>,
    },
    Refused(Problem),
    /// A dry run cannot show whether the write will succeed, for this cause.
    Untried(&'static str),
    /// The API server or one of its webhooks is down. It holds the error.
    Unanswered(String),
}

impl Outcome {
    pub fn is_judged(&self) -> bool {
        matches!(self, Self::Accepted { .. } | Self::Refused(_))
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
    /// The CRDs that the rollout creates or changes before its first step, by name. Each is the plugin's own, as JSON.
    pub changing_crds: BTreeMap<String, String>,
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
    /// It holds the object as it would be, and the API server's warnings.
    Succeeded(Option<Value>, Vec<String>),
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
                Execution::Succeeded(after, warnings) => {
                    self.failing_since.lock().take_if(|_| pause > FIRST_PAUSE);
                    self.acceptance(probe, after, warnings).await
                }
                Execution::Conflicted => {
                    conflicts += 1;
                    if conflicts <= MOST_CONFLICTS && self.read_again(api, probe).await.is_some() {
                        continue;
                    }
                    Outcome::Untried("it has changed since it was rehearsed")
                }
                Execution::Failed(problem, None) => self.refusal(probe, problem, None),
                Execution::Failed(_, Some(error)) if user.is_some() && error.lacks_rights() => {
                    Outcome::Untried(NOT_ALLOWED)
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
        let warnings = Arc::default();
        let backend = DryRun::new(&api.keeping_warnings(&warnings), &runner.caches);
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
        } else if let Some((target, patched)) = &probe.patch {
            executor.write_fields(target, patched).await.ok();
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
            None => Execution::Succeeded(
                backend.after(&probe.key),
                std::mem::take(&mut warnings.lock()),
            ),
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
        if let Some((target, patched)) = &mut probe.patch {
            let fields = merge_patch(&target.value(), patched);
            let resource = api
                .find(&target.api_version, &target.key.kind.kind)
                .await
                .ok()??;
            update(&resource, target).await?;
            *patched = target.value();
            json_patch::merge(patched, &fields);
        }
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

    fn refusal(&self, probe: &Probe, problem: Problem, error: Option<&ApiError>) -> Outcome {
        let kind = &probe.key.kind;
        let crd = format!("{}.{}", self.runner.caches.plural(kind), kind.group);
        refusal::judge(probe, problem, error, &crd, &self.runner.changing_crds)
    }

    /// The API server has accepted the change, with these warnings.
    async fn acceptance(
        &self,
        probe: &Probe,
        after: Option<Value>,
        mut warnings: Vec<String>,
    ) -> Outcome {
        warnings.iter_mut().for_each(|it| _ = probe.mask.text(it));
        if probe.starts_pods
            && warnings.iter().any(|it| it.contains("PodSecurity"))
            && let Ok(Some(namespace)) = self.runner.account.namespace(&probe.key.namespace).await
            && let Some(warning) = enforced_warning(&warnings, &namespace)
        {
            let message = format!("the Pods of {} would be refused: {warning}", probe.key);
            return Outcome::Refused(Problem::stalled(reason::CHILD_FAILED, message));
        }
        Outcome::Accepted { after, warnings }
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

/// The warning, if it says that the Pods of a workload break the level of Pod Security that their Namespace enforces. The
/// API server accepts such a workload, and then refuses its Pods.
fn enforced_warning<'a>(warnings: &'a [String], namespace: &Value) -> Option<&'a String> {
    let enforced = &namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"];
    let broken_levels: &[&str] = match enforced.as_str()? {
        "restricted" => &["restricted", "baseline"],
        "baseline" => &["baseline"],
        _ => &[],
    };
    let breaks = |warning: &str, level: &str| {
        warning.contains(&format!("would violate PodSecurity \"{level}:"))
    };
    warnings
        .iter()
        .find(|warning| broken_levels.iter().any(|level| breaks(warning, level)))
}
