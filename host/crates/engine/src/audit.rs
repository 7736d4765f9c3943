//! A policy's verdicts on objects that exist. Each is judged as if it were being created.

use oarlock_core::{
    api::{AuditStatus, Match},
    model::{GroupKind, Object, ObjectKey, View, text},
};
use serde_json::Value;

use crate::{Judgement, Policy, Review};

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
    matches.rules.iter().any(|rule| {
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
}

impl Existing<'_> {
    /// Returns `None` if the webhook would not ask the policy about this object. Blocks while the
    /// plugin runs.
    pub fn judged_by(&self, policy: &Policy, user: &str) -> Option<Judgement> {
        let object = self.object;
        let review = Review::of_write(&object.key, self.plural, object.value(), Value::Null, user);
        let matches = &policy.spec.matches;
        let applies = review.fits(matches, &WRITES)
            && review.is_in(matches, self.namespaces) == Some(true)
            && !review.escapes_admission(policy.host_namespace());
        applies.then(|| policy.judge(&review, jiff::Timestamp::now(), None))
    }

    /// Returns an audit's findings, or `None` if the policy does not apply to this object.
    /// `policy` must come from [`Policy::as_if_enforced`].
    pub fn audited_by(&self, policy: &Policy) -> Option<Vec<Finding>> {
        let judgement = self.judged_by(policy, AUDITOR)?;
        let denial_severity = if judgement.failed {
            Severity::Error
        } else {
            Severity::Fail
        };
        let mut warnings = judgement.warnings;
        if judgement.replacement.is_some() {
            warnings.push(format!("{}: it would change this object", policy.name));
        }
        let denials = judgement
            .denials
            .into_iter()
            .map(|it| (denial_severity, it));
        let warnings = warnings.into_iter().map(|it| (Severity::Warn, it));
        let finding = |(result, message)| Finding { result, message };
        Some(denials.chain(warnings).map(finding).collect())
    }
}

/// The results of a policy report, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Fail,
    Error,
    Warn,
}

/// One thing that an audit reports about an object, such as a denial or a warning.
#[derive(Debug, Hash, serde::Serialize)]
pub struct Finding {
    pub result: Severity,
    pub message: String,
}

/// Adds up the findings of one audit, and keeps the gravest as samples.
#[derive(Default)]
pub struct AuditTally {
    sum: AuditStatus,
    samples: Vec<(Severity, String)>,
}

impl AuditTally {
    /// `findings` come from [`Existing::audited_by`], which puts the gravest first.
    pub fn add(&mut self, key: &ObjectKey, findings: &[Finding]) {
        self.sum.objects += 1;
        let Some(gravest) = findings.first() else {
            return;
        };
        match gravest.result {
            Severity::Fail => self.sum.violations += 1,
            Severity::Error => self.sum.failures += 1,
            Severity::Warn => self.sum.warnings += 1,
        }
        let sample = text::clipped(&format!("{key}: {}", gravest.message), 512);
        let place = self
            .samples
            .partition_point(|(severity, _)| *severity <= gravest.result);
        self.samples.insert(place, (gravest.result, sample));
        self.samples.truncate(SAMPLES);
    }

    pub fn finish(self) -> AuditStatus {
        AuditStatus {
            samples: self.samples.into_iter().map(|(_, words)| words).collect(),
            ..self.sum
        }
    }
}
