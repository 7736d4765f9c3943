//! `oarlock check` runs a policy on objects from files, and prints its verdicts.

use std::{collections::BTreeSet, sync::Arc};

use oarlock_core::{
    guest::{Guest, PluginType},
    model::{Object, text},
};
use oarlock_engine::{Judgement, offline::verdicts};
use oarlock_manifests::files::to_yaml;
use serde_json::json;

use super::{
    Global, Outcome,
    inputs::Flags,
    output::{DIM, GREEN, Output, PLAIN, RED, YELLOW, difference, log_line, paint, warn},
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

        for line in judgements().flat_map(|judgement| &judgement.log) {
            note!("{}", log_line(line));
        }
        let results: Vec<_> = verdicts.iter().map(|verdict| verdict.to_value()).collect();
        if !self.output.report(&json!({"results": results})) {
            for verdict in &verdicts {
                print_verdict(&verdict.object, verdict.word(), verdict.judgement.as_ref());
            }
        }

        let skipped: Vec<_> = verdicts
            .iter()
            .filter(|verdict| verdict.judgement.is_none())
            .map(|verdict| &verdict.object)
            .collect();
        warn_of_skipped(&skipped);
        Ok(judgements().all(|judgement| judgement.denials.is_empty()))
    }
}

fn print_verdict(object: &Object, verdict: &str, judgement: Option<&Judgement>) {
    let style = match verdict {
        "allowed" => GREEN,
        "skipped" => DIM,
        "denied" | "failed" => RED,
        _ => YELLOW,
    };
    say!("{}: {}", paint(PLAIN, &object.key), paint(style, verdict));

    let Some(judgement) = judgement else {
        return;
    };
    for denial in &judgement.denials {
        say!("  {denial}");
    }
    for warning in &judgement.warnings {
        say!("  warning: {warning}");
    }
    if let Some(replacement) = &judgement.replacement {
        for line in difference(&to_yaml(&object.value()), &to_yaml(replacement)) {
            say!("  {line}");
        }
    }
}

/// Names the kinds of the objects that the policy did not match, if there are any.
fn warn_of_skipped(skipped: &[&Object]) {
    let kinds: BTreeSet<_> = skipped
        .iter()
        .map(|object| object.key.kind.to_string())
        .collect();
    if !kinds.is_empty() {
        let objects = text::count(skipped.len(), "object was", "objects were");
        let kinds = Vec::from_iter(kinds).join(", ");
        warn(format!(
            "{objects} not judged, since the policy does not match them: {kinds}"
        ));
    }
}
