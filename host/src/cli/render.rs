//! `oarlock render`.

use std::{path::PathBuf, sync::Arc};

use oarlock_core::guest::{Guest, PluginType};
use oarlock_engine::offline::Scenario;

use super::{
    Global, Outcome,
    inputs::Flags,
    output::{DIM, Output, RED, log_line, paint},
};

/// Print the children that a plugin gives a parent, then the parent with its status; needs no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock render webapp.wasm -f shop.yaml
  kubectl get webapp shop -o yaml | oarlock render webapp.wasm -f - -o json
  oarlock render webapp.wasm -f shop.yaml --children deployment.yaml")]
pub struct Args {
    /// A .wasm file, or oci://REFERENCE
    plugin: String,
    #[command(flatten)]
    flags: Flags,
    /// The children that exist already; may be repeated
    #[arg(long, value_name = "FILE")]
    children: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, global: &Global) -> Outcome {
        let inputs = self.flags.read(&self.children)?;
        let plugin: Arc<dyn Guest> = global
            .open(&self.plugin, Some(PluginType::Reconciler))
            .await?
            .plugin;
        let (mut objects, mut answered) = (Vec::new(), true);
        for scenario in Scenario::all(&plugin, inputs, &global.host_namespace)? {
            let rendered = scenario?.render();
            rendered
                .decision
                .log
                .iter()
                .for_each(|line| note!("{}", log_line(line)));
            rendered
                .remarks
                .iter()
                .for_each(|remark| note!("{}", paint(DIM, remark)));
            rendered
                .failure()
                .iter()
                .for_each(|failure| note!("{}", paint(RED, failure)));
            answered &= rendered.failure().is_none();
            objects.extend(rendered.objects);
        }
        self.output.objects(&objects);
        Ok(answered)
    }
}
