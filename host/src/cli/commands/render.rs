//! `oarlock render` runs a reconciler on parents from files, and prints the objects that result.

use std::{path::PathBuf, sync::Arc};

use oarlock_cases::Scenario;
use oarlock_core::guest::{Guest, PluginType};

use crate::{
    cli::{CommandResult, Global, flags::inputs::Flags},
    output::{DIM, Output, RED, log_line, paint},
};

/// Print the children that a plugin gives a parent, then the parent with its status; needs no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock render webapp.wasm -f shop.yaml
  kubectl get webapp shop -o yaml | oarlock render webapp.wasm -f - -o json
  oarlock render webapp.wasm -f shop.yaml --children deployment.yaml
  oarlock render queue.wasm -f orders.yaml --replies replies.yaml")]
pub struct Args {
    /// A .wasm file, or oci://REFERENCE
    plugin: String,
    #[command(flatten)]
    flags: Flags,
    /// The children that exist already; may be repeated
    #[arg(long, value_name = "FILE")]
    children: Vec<PathBuf>,
    /// What the plugin's endpoints answer, as in a case's replies.yaml [default: 404 for every path]
    #[arg(long, value_name = "FILE")]
    replies: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let mut inputs = self.flags.read(&self.children)?;
        if let Some(path) = &self.replies {
            inputs.replies = oarlock_manifests::files::documents(path)?;
        }
        let plugin: Arc<dyn Guest> = global
            .open(&self.plugin, Some(PluginType::Reconciler))
            .await?
            .plugin;

        let mut objects = Vec::new();
        let mut all_succeeded = true;
        for scenario in Scenario::all(&plugin, inputs, &global.host_namespace)? {
            let rendered = scenario?.render();
            for line in &rendered.decision.log {
                note!("{}", log_line(line));
            }
            for remark in &rendered.remarks {
                note!("{}", paint(DIM, remark));
            }
            if let Some(failure) = rendered.failure() {
                note!("{}", paint(RED, failure));
                all_succeeded = false;
            }
            objects.extend(rendered.objects);
        }
        self.output.objects(&objects);
        Ok(all_succeeded)
    }
}
