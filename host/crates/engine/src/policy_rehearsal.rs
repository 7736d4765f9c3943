//! Finds the parents and objects whose verdict would differ under a new or edited policy. Nothing
//! is written.

use std::sync::Arc;

use oarlock_core::{
    api::{AppliesTo, Denied},
    children::Stage,
    model::{ObjectKey, RuleAction, reason, text},
};
use serde::Serialize;

use crate::{
    Decision, DecisionInput, Policies, Policy,
    audit::{AUDITOR, CHECKER, Existing},
    decide,
    policing::POLICY_WARNING,
};

const SAMPLES: usize = 10;

/// A verdict without its messages, so that two can be compared. The variants are ordered with the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum VerdictKind {
    Denied,
    Mutated,
    Warned,
    /// An audit would report it, but admission would not act on it.
    Reported,
    Allowed,
}

/// One parent or object whose verdict would change.
pub struct VerdictChange {
    pub key: ObjectKey,
    /// Whether `key` names a parent. The verdicts are then those on its children.
    pub is_parent: bool,
    pub before: VerdictKind,
    pub after: VerdictKind,
    /// The denials and warnings that it would get after the change.
    pub messages: Vec<String>,
}

/// The policies as they are, and as they would be.
pub struct Comparison {
    today: Policies,
    changed: Policies,
    /// The policy that the candidate would replace.
    current: Option<Arc<Policy>>,
    pub candidate: Arc<Policy>,
}

impl Comparison {
    pub fn new(today: &Policies, candidate: Policy) -> Self {
        let candidate = Arc::new(candidate);
        let all = today.unobserved().all;
        let (current, mut others): (Vec<_>, Vec<_>) = all
            .iter()
            .cloned()
            .partition(|policy| policy.name == candidate.name);
        others.push(candidate.clone());
        others.sort_by(|one, other| one.name.cmp(&other.name));

        let with = |all| Policies {
            all,
            namespaces: today.namespaces.clone(),
        };
        Self {
            today: with(all),
            changed: with(others.into()),
            current: current.into_iter().next(),
            candidate,
        }
    }

    /// The candidate, and the policy that it would replace.
    pub fn both(&self) -> impl Iterator<Item = &Policy> {
        [&self.candidate]
            .into_iter()
            .chain(&self.current)
            .map(|it| &**it)
    }

    pub fn today(&self) -> &Policies {
        &self.today
    }

    /// Decides on one parent under both sets of policies. Blocks while plugins run.
    pub fn on_parent(&self, input: DecisionInput) -> Option<VerdictChange> {
        // Both must see the same children, the same time and the same random bytes.
        let input = DecisionInput {
            seed: Some(0),
            ..input.with_frozen_children()
        };
        let [today, changed] = [&self.today, &self.changed].map(|policies| {
            decide(&DecisionInput {
                policies: policies.clone(),
                ..input.clone()
            })
        });
        if !matches!(today.stage, Stage::Serve | Stage::Finalize) {
            return None;
        }

        let (before, _) = verdict_on_children(&today);
        let (mut after, messages) = verdict_on_children(&changed);
        // If both decisions have a plan and their manifests differ, the changed policy has mutated a child.
        if let (Ok(old), Ok(new)) = (&today.plan, &changed.plan) {
            let [old, new] = [old, new].map(|plan| plan.steps.iter().map(|step| &step.manifest));
            if !old.eq(new) {
                after = VerdictKind::Mutated;
            }
        }
        (before != after).then(|| VerdictChange {
            key: input.parent.key.clone(),
            is_parent: true,
            before,
            after,
            messages,
        })
    }

    /// Judges one object with the candidate and with the current policy. Blocks while they run.
    pub fn on_object(&self, existing: &Existing<'_>) -> Option<VerdictChange> {
        let (after, messages) = verdict_on(existing, Some(&self.candidate));
        // Only the API server evaluates `matchConditions`. If the candidate drops one, that condition
        // may exempt any object today, so the object is taken as allowed today.
        let candidate_conditions = &self.candidate.spec.matches.match_conditions;
        let current = self.current.as_deref().filter(|current| {
            let mut conditions = current.spec.matches.match_conditions.iter();
            conditions.all(|old| {
                candidate_conditions
                    .iter()
                    .any(|new| new.expression == old.expression)
            })
        });
        let (before, _) = verdict_on(existing, current);
        (before != after).then(|| VerdictChange {
            key: existing.object.key.clone(),
            is_parent: false,
            before,
            after,
            messages,
        })
    }
}

/// The verdict on one parent's children, with its messages. Any failure counts as a denial: `on_parent` compares two
/// decisions that differ only in their policies, so if just one of them fails, a policy is the cause.
fn verdict_on_children(decision: &Decision) -> (VerdictKind, Vec<String>) {
    if let Err(problem) = &decision.plan {
        return (VerdictKind::Denied, vec![problem.message.clone()]);
    }
    let warnings: Vec<_> = decision
        .events
        .iter()
        .filter(|event| event.reason == POLICY_WARNING)
        .map(|event| event.message.clone())
        .collect();
    if warnings.is_empty() {
        (VerdictKind::Allowed, warnings)
    } else {
        (VerdictKind::Warned, warnings)
    }
}

/// One policy's verdict on an object, with its messages. Without a policy the object is allowed.
fn verdict_on(existing: &Existing<'_>, policy: Option<&Policy>) -> (VerdictKind, Vec<String>) {
    let applies_to = |target| policy.filter(|policy| policy.spec.applies_to.contains(&target));
    let runs_at_admission = applies_to(AppliesTo::Admission).is_some();
    let judgement = match applies_to(AppliesTo::Admission) {
        Some(policy) => existing.judged_by(policy, CHECKER),
        None => applies_to(AppliesTo::Audit).and_then(|policy| existing.judged_by(policy, AUDITOR)),
    };
    let judgement = judgement.unwrap_or_default();
    let mut findings = judgement
        .findings
        .iter()
        .filter(|it| it.action != RuleAction::Skip)
        .peekable();
    let verdict = match judgement.word() {
        "allowed" if findings.peek().is_none() => VerdictKind::Allowed,
        "allowed" => VerdictKind::Reported,
        _ if !runs_at_admission => VerdictKind::Reported,
        _ if judgement.denies() => VerdictKind::Denied,
        "mutated" => VerdictKind::Mutated,
        _ => VerdictKind::Warned,
    };
    let mut findings: Vec<_> = findings.collect();
    findings.sort_by_key(|it| it.action);
    (
        verdict,
        findings.iter().map(|it| it.message.clone()).collect(),
    )
}

impl VerdictChange {
    pub fn is_timeout(&self) -> bool {
        let first = self.messages.first();
        first.is_some_and(|message| message.contains(reason::PLUGIN_TIMEOUT))
    }

    /// Counts this change if it denies what passes today.
    pub fn add_to(&self, denied: &mut Denied) {
        if self.after != VerdictKind::Denied {
            return;
        }
        if self.is_parent {
            denied.stalled_parents += 1;
        } else {
            denied.denied_objects += 1;
        }
        if denied.samples.len() < SAMPLES {
            let sample = format!("{}: {}", self.key, text::some_of(&self.messages));
            denied.samples.push(text::clipped(&sample, 512));
        }
    }
}
