//! `oarlock check`.

use std::{collections::BTreeSet, sync::Arc};

use oarlock_core::{
    guest::{Guest, PluginType},
    model::text,
};
use oarlock_engine::offline::verdicts;
use oarlock_manifests::files::to_yaml;
use serde_json::json;

use super::{
    Global, Outcome,
    inputs::Flags,
    output::{DIM, GREEN, Output, PLAIN, RED, YELLOW, difference, log_line, paint},
};

/// Print a policy's verdict on each object; needs no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock check pod_security.wasm -R -f manifests/ --config restricted.yaml
  helm template shop ./chart | oarlock check pod_security.wasm -f - -o json")]
pub struct Args {
    /// A .wasm file, or oci://REFERENCE
    plugin: String,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, global: &Global) -> Outcome {
        let inputs = self.flags.read(&[])?;
        let plugin: Arc<dyn Guest> = global
            .open(&self.plugin, Some(PluginType::Policy))
            .await?
            .plugin;
        let verdicts = verdicts(&plugin, inputs, &global.host_namespace)?;
        let judgements = || {
            verdicts
                .iter()
                .filter_map(|verdict| verdict.judgement.as_ref())
        };
        judgements()
            .flat_map(|judgement| &judgement.log)
            .for_each(|line| note!("{}", log_line(line)));
        if !self.output.report(
            &json!({"results": verdicts.iter().map(|verdict| verdict.to_value()).collect::<Vec<_>>()}),
        ) {
            for verdict in &verdicts {
                let style = match verdict.word() {
                    "allowed" => GREEN,
                    "skipped" => DIM,
                    "denied" | "failed" => RED,
                    _ => YELLOW,
                };
                say!("{}: {}", paint(PLAIN, &verdict.object.key), paint(style, verdict.word()));
                let Some(judgement) = &verdict.judgement else { continue };
                judgement.denials.iter().for_each(|denial| say!("  {denial}"));
                judgement.warnings.iter().for_each(|warning| say!("  warning: {warning}"));
                let changes = judgement
                    .replacement
                    .iter()
                    .flat_map(|new| difference(&to_yaml(&verdict.object.value()), &to_yaml(new)));
                changes.for_each(|line| say!("  {line}"));
            }
        }
        let skipped = verdicts
            .iter()
            .filter(|verdict| verdict.judgement.is_none());
        let kinds: BTreeSet<_> = skipped
            .clone()
            .map(|verdict| verdict.object.key.kind.to_string())
            .collect();
        if !kinds.is_empty() {
            let objects = text::count(skipped.count(), "object was", "objects were");
            let kinds = Vec::from_iter(kinds).join(", ");
            note!(
                "{}",
                paint(
                    YELLOW,
                    format!("{objects} not judged, since the policy does not match them: {kinds}")
                )
            );
        }
        Ok(judgements().all(|judgement| judgement.denials.is_empty()))
    }
}
