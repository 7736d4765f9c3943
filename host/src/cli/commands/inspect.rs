//! `oarlock inspect` prints a plugin's description and the access that it asks for.

use oarlock_core::{
    guest::{Guest, PluginType},
    model::Snapshot,
};
use oarlock_manifests::install::{AccessRequest, DraftSpec, access, raise_limits};
use serde_json::json;

use crate::{
    cli::{CommandResult, Global, install::child_crds},
    output::{Output, PLAIN, access_lines, paint},
};

/// Show what a plugin is and the access that it asks for; needs no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock inspect webapp.wasm
  oarlock inspect oci://registry.example/team/webapp:stable -o json")]
pub struct Args {
    /// A .wasm file, or oci://REFERENCE
    plugin: String,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let opened = global.open(&self.plugin, None).await?;
        let plugin = &opened.plugin;
        let description = &plugin.description;
        let mut access = access(
            &AccessRequest::of(description, plugin.plugin_type()),
            &Snapshot::for_plugin(description),
        );

        access.extend(raise_limits(&mut DraftSpec::default(), description));
        let is_controller = plugin.plugin_type() == PluginType::Reconciler;
        access.extend(child_crds::access_for(description, is_controller)?);

        let rules = if is_controller {
            &[]
        } else {
            description.rule_names()
        };
        let mut report = json!(description);
        if !is_controller {
            report["rules"] = json!(rules);
        }
        report["sha256"] = plugin.digest.to_string().into();
        report["exports"] = json!(plugin.exports());
        report["access"] = json!(access);
        if !plugin.files().is_empty() {
            report["files"] = json!(Vec::from_iter(plugin.files().paths()));
        }
        if self.output.report(&report) {
            return Ok(true);
        }

        let settings = report["configSchema"]["properties"]
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.keys().cloned());
        for (label, text) in [
            ("Name:", description.name.clone()),
            ("Version:", description.version.clone()),
            ("About:", description.description.clone()),
            ("Digest:", format!("sha256:{}", plugin.digest)),
            ("Exports:", plugin.exports().join(", ")),
            ("Rules:", rules.join(", ")),
            ("Config:", settings.collect::<Vec<_>>().join(", ")),
        ] {
            if !text.is_empty() {
                say!("{label:9} {}", paint(PLAIN, text));
            }
        }
        if access.is_empty() {
            say!("Asks to:  do nothing");
        } else {
            say!("Asks to:");
        }
        for line in &access {
            say!("{}", access_lines(line));
        }
        Ok(true)
    }
}
