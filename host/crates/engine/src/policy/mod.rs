//! A loaded policy. Its plugin gives a verdict, and its `mode` and `failurePolicy` decide what
//! follows from that.

mod call;
mod exceptions;
mod judgement;
pub(crate) mod ownership;
mod pod_templates;

use std::sync::Arc;

use oarlock_core::{
    api::{Mode, PolicySpec},
    model::{Grant, ObjectKey, Query, RuleAction, View},
};

use self::call::Question;
pub use self::judgement::{Finding, Judgement, Severity};
use crate::{NotLoaded, Review, Revision, audit::WRITES};

/// The most findings with one action that are kept from one call. No user would be shown more.
const MOST_FINDINGS: usize = 256;

/// Every policy, sorted by name.
#[derive(Clone)]
pub struct Policies {
    pub all: Arc<[Arc<Policy>]>,
    /// Reads Namespaces, for the selectors.
    pub namespaces: Arc<dyn View>,
}

impl Default for Policies {
    fn default() -> Self {
        Self {
            all: Arc::default(),
            namespaces: Arc::new(oarlock_core::model::Snapshot::default()),
        }
    }
}

impl Policies {
    /// A copy whose judgements leave no trail.
    pub fn unobserved(&self) -> Self {
        Self {
            all: self
                .all
                .iter()
                .map(|it| Arc::new(it.unobserved()))
                .collect(),
            namespaces: self.namespaces.clone(),
        }
    }
}

/// What one call of a policy is about.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Object,
    /// The Pod that a workload would make.
    PodTemplate,
}

/// Each object goes to the mutating policies first, and then to all. Only the second round's findings count.
#[derive(Clone, Copy, PartialEq)]
pub enum Round {
    Mutating,
    Validating,
}

/// Keeps the trail of a policy's judgements.
pub type Observer = Arc<dyn Fn(&Review, &Judgement, Round) + Send + Sync>;

/// A WasmPolicy with its plugin and the objects that it may read: all that is needed to judge a [`Review`].
#[derive(Clone)]
pub struct Policy {
    pub name: String,
    pub spec: PolicySpec,
    /// The loaded plugin, or the reason why it could not be loaded.
    pub revision: Result<Revision, NotLoaded>,
    grant: Arc<Grant>,
    view: Arc<dyn View>,
    observer: Option<Observer>,
}

impl Policy {
    pub fn grant(name: &str, spec: &PolicySpec, host_namespace: &str) -> Grant {
        Grant {
            controller: name.into(),
            is_of_policy: true,
            host_namespace: host_namespace.into(),
            reads: spec.reads.clone(),
            ..Grant::default()
        }
    }

    pub fn new(
        grant: Grant,
        spec: PolicySpec,
        revision: Result<Revision, NotLoaded>,
        view: Arc<dyn View>,
    ) -> Self {
        Self {
            name: grant.controller.clone(),
            spec,
            revision,
            grant: Arc::new(grant),
            view,
            observer: None,
        }
    }

    pub fn observed_by(self, observer: Observer) -> Self {
        Self {
            observer: Some(observer),
            ..self
        }
    }

    /// Puts a judgement that is acted on in the metrics and in the log.
    pub fn record(&self, review: &Review, judgement: &Judgement, round: Round) {
        if let Some(observer) = &self.observer {
            observer(review, judgement, round);
        }
    }

    /// A copy whose judgements leave no trail.
    pub fn unobserved(&self) -> Self {
        Self {
            observer: None,
            ..self.clone()
        }
    }

    /// An unobserved copy with `mode: Enforce`.
    pub fn as_if_enforced(&self) -> Self {
        let mut copy = self.unobserved();
        copy.spec.mode = Mode::Enforce;
        copy
    }

    pub fn host_namespace(&self) -> &str {
        &self.grant.host_namespace
    }

    /// Whether the policy may read all Namespaces, but its view does not hold this one yet.
    pub fn lacks_namespace(&self, name: &str) -> bool {
        let reads_all = self.spec.reads.iter().any(|rule| {
            rule.group_kind().is_namespace() && rule.names.is_empty() && rule.selector.is_empty()
        });
        let query = Query::Get(ObjectKey::of_namespace(name));
        reads_all && !name.is_empty() && self.view.read(&query).is_empty()
    }

    /// Whether the policy's rules and object selector match the request for one of these operations, or the Pod that its
    /// object would make.
    pub fn fits(&self, review: &Review, operations: &[&str]) -> bool {
        review.fits(&self.spec.matches, operations) || self.fits_pod_template(review)
    }

    fn fits_pod_template(&self, review: &Review) -> bool {
        self.spec.matches.pod_templates && pod_templates::is_selected(review, &self.spec.matches)
    }

    /// Judges an object that matches the policy. The plugin is called once for the advisory rules that the
    /// object matches, once for the others, and likewise for its Pod template. Blocks while the plugin runs.
    pub fn judge(&self, review: &Review, now: jiff::Timestamp, seed: Option<u64>) -> Judgement {
        let matches = &self.spec.matches;
        let operations = match review.operation() {
            write if WRITES.contains(&write) => WRITES.to_vec(),
            other => vec![other],
        };
        let has_template = self.fits_pod_template(review);
        let mut calls = Vec::new();
        for advisory in [false, true] {
            let mut rules = matches.rules_with(advisory);
            if rules.any(|it| review.fits_rule(it, &operations))
                && review.fits(matches, &operations)
            {
                calls.push((Part::Object, advisory));
            }
            if has_template && matches.rules_with(advisory).any(|it| it.is_for_new_pods()) {
                calls.push((Part::PodTemplate, advisory));
            }
        }
        let mut judgements = (calls.into_iter())
            .map(|(part, advisory)| self.judge_part(part, advisory, review, now, seed));
        // Offline, a plugin that describes no `match` is given every object.
        let mut judgement = judgements
            .next()
            .unwrap_or_else(|| self.judge_part(Part::Object, false, review, now, seed));
        judgements.for_each(|it| judgement.add(it));
        judgement
    }

    /// Calls the plugin for the advisory rules, or for the others, and applies the exceptions, `mode` and `failurePolicy`
    /// to its verdict. Blocks while the plugin runs.
    pub fn judge_part(
        &self,
        part: Part,
        advisory: bool,
        review: &Review,
        now: jiff::Timestamp,
        seed: Option<u64>,
    ) -> Judgement {
        let question = Question {
            advisory,
            now,
            seed,
        };
        let mut judgement = match part {
            Part::Object => self.call(review, None, question),
            Part::PodTemplate => self.call_on_pod_template(review, question),
        };
        self.apply_exceptions(&mut judgement, part, review, question);

        let only_warns = self.spec.mode == Mode::Warn || advisory;
        let mut counts = [0; 4];
        judgement.findings.retain_mut(|finding| {
            let is_failure = finding.result == Severity::Error;
            judgement.failed |= is_failure;
            if finding.action == RuleAction::Deny
                && (only_warns || is_failure && !self.spec.fails_closed())
            {
                finding.action = RuleAction::Warn;
            }
            counts[finding.action as usize] += 1;
            counts[finding.action as usize] <= MOST_FINDINGS
        });
        let has_own_denial = judgement
            .with_action(RuleAction::Deny)
            .any(|it| it.result != Severity::Error);
        if has_own_denial || !judgement.denies() {
            judgement.read_failure = None;
        }
        if only_warns && judgement.replacement.take().is_some() {
            judgement.findings.push(self.would_change());
        }
        judgement
    }

    pub(crate) fn would_change(&self) -> Finding {
        Finding {
            result: Severity::Warn,
            rule: self.plugin_name().into(),
            action: RuleAction::Warn,
            message: format!("{}: it would change this object", self.name),
            field: None,
        }
    }
}
