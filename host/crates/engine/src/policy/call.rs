//! Calls a policy's plugin, and turns its verdict into findings.

use oarlock_core::{
    children,
    guest::Call,
    model::{Mask, ObjectKey, OwnNamespaces, Problem, Reads, Report, RuleAction, Verdict, text},
};
use serde_json::Value;

use super::{Finding, Judgement, Policy, Severity};
use crate::Review;

const LONGEST_MESSAGE: usize = 1024;

/// What the calls for one judgement have in common.
#[derive(Clone, Copy)]
pub(super) struct Question {
    /// Whether the calls are for the advisory rules.
    pub advisory: bool,
    pub now: jiff::Timestamp,
    pub seed: Option<u64>,
}

impl Policy {
    pub(crate) fn reads_in(&self, namespace: &str) -> Reads {
        let own_namespaces = OwnNamespaces::of(&ObjectKey::of_namespace(namespace));
        Reads::new(
            self.view.clone(),
            self.grant.clone(),
            own_namespaces,
            namespace,
        )
    }

    /// Calls the plugin once. Each finding has the plugin's own action, and a failure denies. `read_failure` is the first
    /// read that the host could not make. `path` leads to the reviewed object from the one that the user has written.
    pub(super) fn call(
        &self,
        review: &Review,
        path: Option<&str>,
        question: Question,
    ) -> Judgement {
        let mut judgement = Judgement::default();
        let mut mask = Mask::default();
        let mut failed_reads = Vec::new();
        let verdict = match &self.revision {
            Err(cause) => Err(format!("the policy is not loaded: {cause}")),
            Ok(revision) => {
                let call = Call {
                    config: revision.config.clone(),
                    limits: self.spec.limits,
                    now: question.now,
                    seed: question.seed,
                    reads: self.reads_in(review.namespace()),
                };
                let advisory = self
                    .spec
                    .matches
                    .has_advisory_rules()
                    .then_some(question.advisory);
                let ran = revision.plugin.judge(call, review.subject(advisory));
                mask.learn_with_leaves(&review.object);
                mask.learn_with_leaves(&review.old_object);
                for seen in ran.reads.seen.values().filter(|it| it.key.kind.is_secret()) {
                    mask.learn_with_leaves(&seen.value());
                }
                judgement.log = ran.log;
                judgement.usage.push(ran.usage);
                judgement.is_unrepeatable = ran.reads.log.is_none();
                judgement
                    .reads
                    .extend(ran.reads.log.filter(|it| !it.reads().is_empty()));
                failed_reads = ran.reads.failures;
                ran.result.map_err(|problem| problem.to_string())
            }
        };

        let checked = verdict.and_then(|verdict| {
            self.check_rules(&verdict)?;
            Ok((self.replacement(&verdict, review)?, verdict.reports))
        });
        match checked {
            Ok((replacement, reports)) => {
                judgement.replacement = replacement;
                let finding = |report| self.finding(report, path, &mask, &failed_reads);
                judgement.findings = reports.into_iter().map(finding).collect();
            }
            Err(cause) => {
                judgement.is_unrepeatable = true;
                failed_reads.retain(|it| cause.contains(&it.message));
                judgement.findings.push(Finding {
                    result: Severity::Error,
                    rule: self.plugin_name().into(),
                    action: RuleAction::Deny,
                    message: self.message(None, cause, &mask),
                    field: None,
                });
            }
        }
        judgement.read_failure = failed_reads.into_iter().next();
        for line in &mut judgement.log {
            line.text = self.message(None, std::mem::take(&mut line.text), &mask);
        }
        judgement
    }

    pub(super) fn plugin_name(&self) -> &str {
        (self.revision.as_ref()).map_or(&self.name, |it| &it.plugin.description().name)
    }

    fn finding(
        &self,
        report: Report,
        path: Option<&str>,
        mask: &Mask,
        failed_reads: &[Problem],
    ) -> Finding {
        // A plugin that handles failed reads quotes the failure in the report that follows from it.
        let result = if failed_reads
            .iter()
            .any(|it| report.message.contains(&it.message))
        {
            Severity::Error
        } else if report.rule.is_none() && report.action == RuleAction::Warn {
            Severity::Warn
        } else {
            Severity::Fail
        };
        let field = match (path, report.field) {
            (Some(path), Some(field)) => Some(format!("{path}.{field}")),
            (path, field) => field.or(path.map(String::from)),
        };
        let words = match &field {
            Some(field) => format!("{field}: {}", report.message),
            None => report.message,
        };
        Finding {
            result,
            message: self.message(report.rule.as_deref(), words, mask),
            rule: report.rule.unwrap_or_else(|| self.plugin_name().into()),
            action: report.action,
            field,
        }
    }

    /// Masks the values of Secrets, clips the text, and puts the policy's name and the rule's in front.
    fn message(&self, rule: Option<&str>, mut words: String, mask: &Mask) -> String {
        mask.text(&mut words);
        let words = text::clipped(&words, LONGEST_MESSAGE);
        match rule {
            Some(rule) => format!("{}: [{rule}] {words}", self.name),
            None => format!("{}: {words}", self.name),
        }
    }

    fn check_rules(&self, verdict: &Verdict) -> Result<(), String> {
        let is_listed = |rule: &&String| {
            (self.revision.as_ref()).is_ok_and(|it| it.plugin.description().has_rule(rule))
        };
        let mut rules = verdict.reports.iter().flat_map(|it| &it.rule);
        match rules.find(|it| !is_listed(it)) {
            Some(rule) => Err(format!(
                "InvalidOutput: it reports the rule {rule:?}; add that to `rules` in what it describes"
            )),
            None => Ok(()),
        }
    }

    /// Checks the verdict's replacement. Returns `None` if there is none, or if it changes nothing.
    fn replacement(&self, verdict: &Verdict, review: &Review) -> Result<Option<Value>, String> {
        let Some(json) = &verdict.replacement else {
            return Ok(None);
        };
        if !self.spec.mutating {
            return Err(
                "NotGranted: the policy replaces the object, which needs spec.mutating".into(),
            );
        }
        let parsed = children::parse_object(json)
            .map_err(|fault| format!("InvalidOutput: its replacement {fault}"))?;
        let same = |pointer: &&str| parsed.pointer(pointer) == review.object.pointer(pointer);
        let identity = [
            "/apiVersion",
            "/kind",
            "/metadata/name",
            "/metadata/namespace",
        ];
        if !identity.iter().all(same) {
            return Err(
                "InvalidOutput: its replacement has another apiVersion, kind, namespace or name"
                    .into(),
            );
        }
        // Parse the text again, since `parse_object` drops nulls, and those of an API request
        // must stay.
        Ok(serde_json::from_str(json)
            .ok()
            .filter(|object| *object != review.object))
    }
}
