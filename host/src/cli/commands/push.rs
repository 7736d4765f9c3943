//! `oarlock push` publishes a plugin to an OCI registry.

use anyhow::Context;
use oarlock_core::api::OciSource;

use crate::cli::{CommandResult, Global, output::spinner};

/// Publish a plugin as a Wasm OCI artifact, and print its reference by digest
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock push webapp.wasm registry.example/team/webapp:1.2.0
  cosign sign --key cosign.key \"$(oarlock push webapp.wasm registry.example/team/webapp:stable)\"")]
pub struct Args {
    /// A .wasm file, or oci://REFERENCE
    plugin: String,
    /// Where to publish the plugin; credentials come from `docker login`
    #[arg(value_name = "REF")]
    reference: String,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let failed = || format!("{} cannot be pushed to", self.reference);
        let target = OciSource {
            image: self.reference.clone(),
            ..OciSource::default()
        };
        let repository = global
            .registries()?
            .open(&target, None)
            .with_context(failed)?;

        let opened = global.open(&self.plugin, None).await?;
        let exports: Vec<_> = opened
            .plugin
            .exports()
            .iter()
            .map(|name| {
                format!(
                    "oarlock:plugin/{name}@{}",
                    opened.plugin.interface_version()
                )
            })
            .collect();

        let spinner = spinner(&format!("pushing to {}", self.reference));
        let pushed = repository
            .push(opened.module, &opened.plugin.description, &exports)
            .await
            .with_context(failed)?;
        drop(spinner);
        say!("{pushed}");
        Ok(true)
    }
}
