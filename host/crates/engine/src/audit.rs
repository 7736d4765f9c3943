//! A policy's verdicts on objects that exist. Each is judged as if it were being created.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use oarlock_core::{
    api::{AuditStatus, Match, RuleCount},
    model::{
        Category, CompressedJson, GroupKind, Object, ObjectKey, ReadLog, RuleAction, View,
        strong_hash, text,
    },
};
use serde_json::Value;

use crate::{Finding, Judgement, Policy, Review, Severity};

/// The API version and kind of each type of policy report. OpenReports is the policy working group's API, renamed.
pub const REPORT_KINDS: [(&str, &str); 4] = [
    ("wgpolicyk8s.io/v1alpha2", "PolicyReport"),
    ("wgpolicyk8s.io/v1alpha2", "ClusterPolicyReport"),
    ("openreports.io/v1alpha1", "Report"),
    ("openreports.io/v1alpha1", "ClusterReport"),
];

pub fn is_report(kind: &GroupKind) -> bool {
    REPORT_KINDS
        .iter()
        .any(|(api_version, name)| GroupKind::new(api_version, name) == *kind)
}

/// The `userInfo.username` that a policy sees in an audit.
pub const AUDITOR: &str = "oarlock:audit";
/// The `userInfo.username` that a policy sees in `oarlock check`, and in a rehearsal of admission.
pub const CHECKER: &str = "oarlock";
/// An object that is judged without an API request matches a rule for either of these operations.
pub const WRITES: [&str; 2] = ["CREATE", "UPDATE"];
/// How many findings an audit's status quotes.
const SAMPLES: usize = 20;

/// Whether a policy's rules cover the objects of this resource.
pub fn covers(matches: &Match, api_version: &str, plural: &str) -> bool {
    let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
    let listed = |list: &[String], value: &str| list.iter().any(|it| it == "*" || it == value);
    matches.rules_with_workloads().any(|rule| {
        listed(&rule.api_groups, group)
            && listed(&rule.api_versions, version)
            && listed(&rule.whole_resources(), plural)
            && WRITES.iter().any(|write| listed(&rule.operations, write))
    })
}

/// An object that exists, with what is needed to test it against a policy's `match`.
pub struct Existing<'a> {
    pub object: &'a Object,
    pub plural: &'a str,
    pub namespaces: &'a dyn View,
    /// The workloads in the namespaces that have exceptions.
    pub workloads: &'a dyn View,
    pub now: jiff::Timestamp,
}

impl Existing<'_> {
    /// Returns `None` if the webhook would not ask the policy about this object.
    fn review_for(&self, policy: &Policy, user: &str) -> Option<Review> {
        let object = self.object;
        let mut review =
            Review::of_write(&object.key, self.plural, object.value(), Value::Null, user);
        review.confirm_owners(self.workloads);
        let applies = policy.fits(&review, &WRITES)
            && review.is_in(&policy.spec.matches, self.namespaces) == Some(true)
            && !review.escapes_admission(policy.host_namespace());
        applies.then_some(review)
    }

    /// Returns `None` if the policy does not apply to this object. Blocks while the plugin runs.
    pub fn judged_by(&self, policy: &Policy, user: &str) -> Option<Judgement> {
        Some(policy.judge(&self.review_for(policy, user)?, self.now, None))
    }

    /// Returns an audit's findings, the gravest first, or `None` if the policy does not apply to this object.
    /// `policy` must come from [`Policy::as_if_enforced`], and `memory` must have seen no other.
    pub fn audited_by(&self, policy: &Policy, memory: &mut AuditMemory) -> Option<Vec<Finding>> {
        let review = self.review_for(policy, AUDITOR)?;
        let expired = policy.spec.expired_exceptions(self.now);
        let inputs = strong_hash((self.object, review.confirmed_makers, expired));
        if let Some(findings) = memory.recall(inputs, policy, review.namespace()) {
            return Some(findings);
        }

        let judgement = policy.judge(&review, self.now, None);
        let mut findings = judgement.findings;
        findings.extend(judgement.replacement.map(|_| policy.would_change()));
        findings.sort_by_key(|it| (it.result, it.action));
        if !judgement.is_unrepeatable {
            memory.remember(inputs, &self.object.key.kind, judgement.reads, &findings);
        }
        Some(findings)
    }
}

/// The findings of one policy's last audit, so that the next calls the plugin only for what has changed.
#[derive(Default)]
pub struct AuditMemory {
    /// By a hash of the object's version, and of all else that the host has put into the judgement.
    entries: HashMap<u128, Remembered>,
}

struct Remembered {
    reads: Box<[ReadLog]>,
    findings: Option<CompressedJson>,
    is_of_this_audit: bool,
}

impl AuditMemory {
    fn recall(&mut self, inputs: u128, policy: &Policy, namespace: &str) -> Option<Vec<Finding>> {
        let entry = self.entries.get_mut(&inputs)?;
        let room = policy.spec.limits.memory.get();
        entry.is_of_this_audit =
            (entry.reads.iter()).all(|log| log.holds_in(&mut policy.reads_in(namespace), room));
        match &entry.findings {
            _ if !entry.is_of_this_audit => None,
            Some(packed) => serde_json::from_str(&packed.unpack()).ok(),
            None => Some(Vec::new()),
        }
    }

    fn remember(
        &mut self,
        inputs: u128,
        kind: &GroupKind,
        reads: Vec<ReadLog>,
        findings: &[Finding],
    ) {
        let json = serde_json::to_string(findings).unwrap_or_default();
        let entry = Remembered {
            reads: reads.into(),
            findings: (!findings.is_empty())
                .then(|| CompressedJson::new(kind, Category::Findings, &json)),
            is_of_this_audit: true,
        };
        self.entries.insert(inputs, entry);
    }

    /// Forgets the objects that the audit which has just ended did not meet.
    pub fn end_audit(&mut self) {
        self.entries
            .retain(|_, it| std::mem::take(&mut it.is_of_this_audit));
    }
}

/// Adds up the findings of one audit, and keeps the gravest as samples.
#[derive(Default)]
pub struct AuditTally {
    sum: AuditStatus,
    by_rule: BTreeMap<(String, RuleAction), i64>,
    samples: Vec<(Severity, String)>,
}

impl AuditTally {
    /// `findings` come from [`Existing::audited_by`], which puts the gravest first.
    pub fn add(&mut self, key: &ObjectKey, findings: &[Finding]) {
        self.sum.objects += 1;
        let broken: BTreeSet<_> = findings
            .iter()
            .filter(|it| it.result != Severity::Error)
            .map(|it| (&it.rule, it.action))
            .collect();
        for (rule, action) in broken {
            *self.by_rule.entry((rule.clone(), action)).or_default() += 1;
        }
        self.sum.skipped += i64::from(findings.iter().any(|it| it.result == Severity::Skip));
        let Some(gravest) = findings.first() else {
            return;
        };
        match gravest.result {
            Severity::Fail => self.sum.violations += 1,
            Severity::Error => self.sum.failures += 1,
            Severity::Warn => self.sum.warnings += 1,
            Severity::Skip => return,
        }
        let sample = text::clipped(&format!("{key}: {}", gravest.message), 512);
        let place = self
            .samples
            .partition_point(|(severity, _)| *severity <= gravest.result);
        self.samples.insert(place, (gravest.result, sample));
        self.samples.truncate(SAMPLES);
    }

    pub fn finish(self) -> AuditStatus {
        let count = |((rule, action), objects): ((String, RuleAction), i64)| RuleCount {
            rule,
            action: action.word().into(),
            objects,
        };
        AuditStatus {
            rules: self.by_rule.into_iter().map(count).collect(),
            samples: self.samples.into_iter().map(|(_, words)| words).collect(),
            ..self.sum
        }
    }
}
