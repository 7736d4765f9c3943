//! `oarlock push` publishes a plugin to an OCI registry.

use anyhow::{Context, Result};
use oarlock_core::api::{Description, OciSource};
use oarlock_manifests::{description::Declined, pack};
use oarlock_sandbox::Runtime;

use crate::{
    cli::{CommandResult, Global},
    output::spinner,
};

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

        let loaded = self.load(global).await;
        let (module, description, exports) =
            loaded.with_context(|| format!("{} cannot be loaded", self.plugin))?;

        let spinner = spinner(&format!("pushing to {}", self.reference));
        let pushed = repository
            .push(module, &description, &exports)
            .await
            .with_context(failed)?;
        drop(spinner);
        say!("{pushed}");
        Ok(true)
    }

    /// Checks that the module loads, and returns it with its description and its exports.
    async fn load(&self, global: &Global) -> Result<(Vec<u8>, Description, Vec<String>)> {
        let _spinner = spinner(&format!("loading {}", self.plugin));
        let module = global.read_module(&self.plugin).await?;
        let (_, files) = pack::split(&module);
        let plugin = match Runtime::new(global.cache())?.load(&module).await {
            // A plugin such as helm.wasm describes itself only once the host has packed it with files.
            Err(error) if error.is::<Declined>() && files.is_empty() => {
                note!("it runs only with files, such as those of `oarlock load --files`: {error}");
                let unnamed = Description {
                    name: "plugin".into(),
                    ..Description::default()
                };
                return Ok((module, unnamed, Vec::new()));
            }
            loaded => loaded?,
        };
        let exports = plugin.exports();
        let exports = exports
            .iter()
            .map(|name| format!("oarlock:plugin/{name}@{}", plugin.interface_version()));
        Ok((
            module,
            Description::clone(&plugin.description),
            exports.collect(),
        ))
    }
}
