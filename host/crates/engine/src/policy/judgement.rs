//! The outcome of one policy on one object.

use oarlock_core::{
    guest::Usage,
    model::{LogLine, Problem, ReadLog, RuleAction},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What a policy has found, after its exceptions, its `mode` and its `failurePolicy` have been applied.
#[derive(Default)]
pub struct Judgement {
    pub findings: Vec<Finding>,
    pub replacement: Option<Value>,
    /// Whether the plugin failed to give a verdict.
    pub failed: bool,
    /// Set if the object is denied only because the host could not make a read of the policy's.
    pub read_failure: Option<Problem>,
    pub log: Vec<LogLine>,
    /// What each call of the plugin has used.
    pub usage: Vec<Usage>,
    /// What the calls have read besides the review and the config.
    pub(crate) reads: Vec<ReadLog>,
    /// The same review may get another judgement though those reads give the same results, as when a call has failed or
    /// has read the clock.
    pub(crate) is_unrepeatable: bool,
    /// An exception that will expire has waived a rule.
    pub(crate) will_expire: bool,
}

/// One thing that a policy has to say about an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub result: Severity,
    /// The plugin's name, if the plugin has named no rule.
    pub rule: String,
    pub action: RuleAction,
    /// It starts with the policy's name, then the rule in brackets if the plugin named one, and then the field.
    pub message: String,
    #[serde(skip)]
    pub field: Option<String>,
}

/// The results of a policy report, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A rule is broken.
    Fail,
    /// There is no verdict.
    Error,
    Warn,
    /// A rule is broken, and an exception waives it.
    Skip,
}

impl Judgement {
    pub fn with_action(&self, action: RuleAction) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(move |it| it.action == action)
    }

    pub fn messages(&self, action: RuleAction) -> Vec<&str> {
        self.with_action(action).map(|it| &*it.message).collect()
    }

    pub fn denies(&self) -> bool {
        self.with_action(RuleAction::Deny).next().is_some()
    }

    /// Whether it depends on nothing but the review and the policy.
    pub fn is_repeatable(&self) -> bool {
        !self.is_unrepeatable && !self.will_expire && self.reads.is_empty()
    }

    /// Merges in the judgement for the advisory rules, or on a Pod template. A failure of that call marks the whole
    /// judgement as failed only if it has led to a denial. That call's replacement is ignored.
    pub(super) fn add(&mut self, mut other: Self) {
        self.failed |= other.failed && other.denies();
        self.read_failure = match (self.denies(), other.denies()) {
            (true, true) => self.read_failure.take().and(other.read_failure.take()),
            _ => self.read_failure.take().or(other.read_failure.take()),
        };
        for finding in std::mem::take(&mut other.findings) {
            // A plugin that looks into Pod templates itself finds there what it finds on the Pod.
            if !self.findings.contains(&finding) {
                self.findings.push(finding);
            }
        }
        self.log.append(&mut other.log);
        self.depend_on(other);
    }

    /// Takes note of the calls of another judgement, on which this one rests.
    pub(super) fn depend_on(&mut self, other: Self) {
        self.usage.extend(other.usage);
        self.reads.extend(other.reads);
        self.is_unrepeatable |= other.is_unrepeatable;
        self.will_expire |= other.will_expire;
    }

    /// The outcome in one word, as metrics and the commands show it.
    pub fn word(&self) -> &'static str {
        match self {
            Self { failed: true, .. } => "failed",
            _ if self.denies() => "denied",
            _ if self.replacement.is_some() => "mutated",
            _ if self.with_action(RuleAction::Warn).next().is_some() => "warned",
            _ => "allowed",
        }
    }
}
