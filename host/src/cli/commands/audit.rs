//! `oarlock audit` judges the objects that exist, with the user's credentials.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use oarlock_core::{
    api::{AuditStatus, RuleCount, WasmPolicy},
    guest::PluginType,
    model::{ObjectKey, RuleAction, text},
};
use oarlock_engine::{Finding, Policy, Severity, audit::AuditTally};
use oarlock_kube::Api;
use oarlock_live::{Scan, ThreadPriority};
use serde_json::{Value, json};

use crate::{
    cli::{CommandResult, Global, target::Target},
    output::{DIM, Output, PLAIN, RED, YELLOW, paint, table},
};

/// Evaluate existing objects against the loaded policies, with your credentials; writes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock audit
  oarlock audit pod-security -o json")]
pub struct Args {
    /// policy/NAME or NAME [default: every policy]
    name: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let api = global.connect().await?;
        let target = match &self.name {
            Some(name) => Some(policy_named(name)?),
            None => None,
        };
        let is_wanted =
            |policy: &WasmPolicy| target.as_ref().is_none_or(|it| it.name == policy.name());
        let policies = global.reader(&api)?.cluster.policies(is_wanted).await?;
        if policies.all.is_empty() {
            match target {
                Some(target) => {
                    bail!("{target} is not in force; `kubectl get wasmpolicies` lists them")
                }
                None => bail!("no policy is in force"),
            }
        }

        let mut reports = Vec::new();
        let mut is_clean = true;
        for policy in policies.all.iter() {
            let mut results = Vec::new();
            let show = |key: &ObjectKey, findings: &[Finding]| match self.output.output {
                Some(_) => results.push(result(key, findings)),
                None => print_findings(key, findings),
            };
            let summary = audit(&api, policy, show).await;
            let summary =
                summary.with_context(|| format!("policy/{} cannot be audited", policy.name))?;
            is_clean &= summary.violations + summary.failures == 0;
            if self.output.output.is_none() {
                print_summary(&policy.name, &summary);
            }
            reports.push(json!({
                "name": policy.name,
                "objects": summary.objects,
                "violations": summary.violations,
                "warnings": summary.warnings,
                "failures": summary.failures,
                "skipped": summary.skipped,
                "rules": summary.rules,
                "results": results,
            }));
        }
        self.output.report(&json!({"policies": reports}));
        Ok(is_clean)
    }
}

fn policy_named(argument: &str) -> Result<Target> {
    let name = match argument.split_once('/') {
        None => argument,
        Some(("policy" | "wasmpolicy", name)) => name,
        Some(_) => bail!("{argument} is not policy/NAME or NAME"),
    };
    Target::new(PluginType::Policy, name)
}

/// Calls `show` with each object that has findings.
pub(super) async fn audit(
    api: &Api,
    policy: &Policy,
    mut show: impl FnMut(&ObjectKey, &[Finding]),
) -> Result<AuditStatus> {
    if let Err(cause) = &policy.revision {
        bail!("{cause}");
    }
    let policy = Arc::new(policy.as_if_enforced());
    let mut scan = Scan::start(api.clone(), &[&policy], api, ThreadPriority::Low).await?;
    let mut tally = AuditTally::default();
    while let Some(page) = scan.next_audited(&policy, &Arc::default()).await {
        for (object, findings) in page {
            tally.add(&object.key, &findings);
            if !findings.is_empty() {
                show(&object.key, &findings);
            }
        }
    }
    ensure!(scan.faults.is_empty(), "{}", text::some_of(scan.faults));
    Ok(tally.finish())
}

pub(super) fn result(key: &ObjectKey, findings: &[Finding]) -> Value {
    json!({
        "kind": *key.kind.kind,
        "namespace": *key.namespace,
        "name": *key.name,
        "findings": findings,
    })
}

fn print_findings(key: &ObjectKey, findings: &[Finding]) {
    say!("{}", paint(PLAIN, key));
    for finding in findings {
        let (style, word) = match finding.result {
            Severity::Fail if finding.action == RuleAction::Warn => (RED, "violation (warn)"),
            Severity::Fail if finding.action == RuleAction::Log => (RED, "violation (log)"),
            Severity::Fail => (RED, "violation"),
            Severity::Skip => (DIM, "skipped"),
            Severity::Error => (RED, "failure"),
            Severity::Warn => (YELLOW, "warning"),
        };
        say!(
            "  {}: {}",
            paint(style, word),
            paint(PLAIN, &finding.message)
        );
    }
}

fn print_summary(name: &str, summary: &AuditStatus) {
    if summary
        .rules
        .iter()
        .any(|it| it.rule != summary.rules[0].rule || it.action != "deny")
    {
        let row = |it: &RuleCount| [it.rule.clone(), it.action.clone(), it.objects.to_string()];
        let header = ["RULE", "ACTION", "OBJECTS"].map(String::from);
        for line in table(&Vec::from_iter(
            [header].into_iter().chain(summary.rules.iter().map(row)),
        )) {
            say!("{}", paint(PLAIN, line));
        }
    }
    say!(
        "policy/{name}: {}: {} in violation, {} with warnings, {} with no verdict",
        text::count(summary.objects, "object", "objects"),
        summary.violations,
        summary.warnings,
        summary.failures
    );
}
