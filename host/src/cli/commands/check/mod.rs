//! `oarlock check` runs a policy on objects from files, and prints its verdicts.

mod formats;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, bail};
use oarlock_cases::{JudgedObject, verdicts};
use oarlock_core::{
    api::WasmPolicy,
    guest::{Guest, PluginType},
    model::{RuleAction, text},
};
use oarlock_manifests::{files, files::to_yaml};
use serde_json::json;

use crate::{
    cli::{CommandResult, Global, flags::inputs::Flags},
    output,
    output::{DIM, GREEN, Output, PLAIN, RED, YELLOW, difference, log_line, paint, warn},
};

/// Print a policy's verdict on each object; needs no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock check pod_security.wasm -R -f manifests/ --config restricted.yaml
  helm template shop ./chart | oarlock check pod_security.wasm -f - -o json
  oarlock check rules.wasm --policy gitops/rules.yaml -R -f manifests/ --reads namespaces.yaml -o sarif")]
pub struct Args {
    /// A .wasm file, or oci://REFERENCE
    plugin: String,
    #[command(flatten)]
    flags: Flags,
    /// Use the name, match, exceptions, config, mode, reads and limits of the WasmPolicy in this file
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Print in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
    Sarif,
    Junit,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let resource = self.policy.as_deref().map(read_policy).transpose()?;
        let has_config = self.flags.has_config();
        let mut inputs = self.flags.read(&[])?;
        if !has_config && let Some(resource) = resource.as_ref() {
            inputs.config = resource.spec.config.clone();
        }
        let plugin: Arc<dyn Guest> = global
            .open(&self.plugin, Some(PluginType::Policy))
            .await?
            .plugin;
        let description = plugin.description();
        let (name, matches) = match &resource {
            Some(resource) => (resource.name(), Some(&resource.spec.matches)),
            None => (&*description.name, description.matches.as_ref()),
        };
        if matches.is_some_and(|matches| !matches.match_conditions.is_empty()) {
            warn("only the API server evaluates matchConditions, so they are taken to hold");
        }

        let verdicts = verdicts(&plugin, resource.as_ref(), inputs, &global.host_namespace)?;
        let judgements = || {
            verdicts
                .iter()
                .filter_map(|verdict| verdict.judgement.as_ref())
        };
        for line in judgements().flat_map(|judgement| &judgement.log) {
            note!("{}", log_line(line));
        }

        let report = |format| {
            let results: Vec<_> = verdicts.iter().map(JudgedObject::to_value).collect();
            let output = Some(format);
            Output { output }.objects(&[json!({"results": results})]);
        };
        match self.output {
            None => verdicts.iter().for_each(print_verdict),
            Some(Format::Yaml) => report(output::Format::Yaml),
            Some(Format::Json) => report(output::Format::Json),
            Some(Format::Sarif) => say!("{:#}", formats::sarif(name, &verdicts)),
            Some(Format::Junit) => say!("{}", formats::junit(name, &verdicts)?),
        }
        warn_of_skipped(&verdicts);
        Ok(judgements().all(|judgement| !judgement.denies()))
    }
}

/// Reads the one WasmPolicy of a file that may hold other objects too, as `load --dry-run` prints them.
fn read_policy(path: &Path) -> Result<WasmPolicy> {
    let mut documents = files::objects(&[path.to_owned()], false, &mut Vec::new())?;
    documents.retain(|document| document.value["kind"] == PluginType::Policy.kind());
    match &documents[..] {
        [] => bail!("{} holds no WasmPolicy", path.display()),
        [only] => serde_path_to_error::deserialize(&only.value).map_err(|error| {
            let path: Vec<_> = error.path().iter().map(ToString::to_string).collect();
            only.fault(&path, error)
        }),
        [_, second, ..] => Err(second.fault(
            &["kind"],
            "--policy takes one WasmPolicy, and this is a second",
        )),
    }
}

fn print_verdict(verdict: &JudgedObject) {
    let style = match verdict.word() {
        "allowed" => GREEN,
        "skipped" => DIM,
        "denied" | "failed" => RED,
        _ => YELLOW,
    };
    say!(
        "{}: {}",
        paint(PLAIN, &verdict.key),
        paint(style, verdict.word())
    );

    let Some(judgement) = &verdict.judgement else {
        return;
    };
    for (action, label) in [
        (RuleAction::Deny, ""),
        (RuleAction::Warn, "warning: "),
        (RuleAction::Log, "logged: "),
        (RuleAction::Skip, "skipped: "),
    ] {
        for message in judgement.messages(action) {
            say!("  {label}{message}");
        }
    }
    if let Some(replacement) = &judgement.replacement {
        for line in difference(&to_yaml(&verdict.document.value), &to_yaml(replacement)) {
            say!("  {line}");
        }
    }
}

/// Names the kinds of the objects that the policy did not match, if there are any.
fn warn_of_skipped(verdicts: &[JudgedObject]) {
    let skipped: Vec<_> = verdicts
        .iter()
        .filter(|verdict| verdict.judgement.is_none())
        .collect();
    let kinds: BTreeSet<_> = skipped
        .iter()
        .map(|verdict| verdict.key.kind.to_string())
        .collect();
    if !kinds.is_empty() {
        let objects = text::count(skipped.len(), "object was", "objects were");
        let kinds = Vec::from_iter(kinds).join(", ");
        warn(format!(
            "{objects} not judged, since the policy does not match them: {kinds}"
        ));
    }
}
