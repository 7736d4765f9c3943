//! The log lines and the metrics of a policy's judgements.

use std::collections::BTreeSet;

use oarlock_core::model::text;
use oarlock_engine::{Judgement, Review, Round};

use crate::operator::telemetry::Series;

pub fn record(series: &Series, policy: &str, review: &Review, judgement: &Judgement, round: Round) {
    series.judged(judgement.word(), &judgement.usage);
    // A policy that fails to mutate ends the request there.
    if round == Round::Mutating && !(judgement.failed && judgement.denies()) {
        return;
    }
    let mut counted = BTreeSet::new();
    for finding in &judgement.findings {
        log(
            policy,
            &finding.rule,
            finding.action.word(),
            review,
            &finding.message,
        );
        if counted.insert((&finding.rule, finding.action)) {
            series.found(&finding.rule, finding.action.word());
        }
    }
}

/// Writes one line. Its target lets a log filter keep these lines alone, or leave them out.
pub fn log(policy: &str, rule: &str, action: &str, review: &Review, message: &str) {
    tracing::info!(
        target: "oarlock::trail",
        parent: None,
        policy,
        rule,
        action,
        user = review.user(),
        operation = review.operation(),
        kind = review.kind(),
        namespace = review.namespace(),
        name = review.name(),
        dry_run = review.attributes["dryRun"] == true,
        finding = text::printable(message),
        "judged"
    );
}
