//! `oarlock pack` makes one module of a plugin and files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oarlock_core::{api::OciSource, model::text};
use oarlock_manifests::{crd, description, module, pack, pack::Files};
use oarlock_sandbox::Runtime;

use crate::cli::{
    CommandResult, Global,
    install::{kind_names, placement::write_atomically},
    output::{PLAIN, paint, spinner, warn},
};

/// Combine a plugin and files into one module, such as helm.wasm and a chart; needs no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock pack helm.wasm ./podinfo -o podinfo.wasm
  oarlock pack helm.wasm podinfo-6.9.0.tgz oarlock.yaml -o podinfo.wasm
  oarlock pack helm.wasm oci://registry.example/charts/podinfo:6.9.0 -o podinfo.wasm")]
pub struct Args {
    /// A .wasm file, or oci://REFERENCE
    plugin: String,
    /// A folder, a file, a .tgz, or the oci://REFERENCE of a Helm chart
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
    /// The module to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let plugin = global.read_module(&self.plugin).await;
        let plugin = plugin.with_context(|| format!("{} cannot be loaded", self.plugin))?;
        let (code, carried) = pack::split(&plugin);
        let mut files = Files::parse(carried).with_context(|| self.plugin.clone())?;
        for path in &self.paths {
            let added = self.add(global, path, &mut files).await;
            added.with_context(|| format!("{path} cannot be packed"))?;
        }
        ensure!(!files.is_empty(), "there is no file to pack");
        let packed = files.pack(code);
        module::check_size(packed.len() as u64).context("the pack cannot be made")?;

        // Loading the pack makes the plugin read its files, so bad ones fail here and not in a cluster.
        let progress = spinner("checking the pack; new code is compiled first");
        let check = async {
            let plugin = Runtime::new(global.cache())?.load(&packed).await?;
            crd::of_parent(&plugin.description)?;
            description::child_crds(&plugin.description)?;
            anyhow::Ok(plugin)
        };
        let plugin = check.await.with_context(|| {
            format!(
                "{} cannot be packed with {}",
                self.plugin,
                self.paths.join(" ")
            )
        })?;
        drop(progress);
        kind_names::warn_of_known_clashes(&plugin.description)?;

        let output = self.output.display();
        write_atomically(&self.output, &packed)
            .with_context(|| format!("{output} cannot be written"))?;
        let about = format!("{} {}", plugin.description.name, plugin.description.version);
        let count = text::count(files.paths().len(), "file", "files");
        say!("{output} is {}, with {count}", paint(PLAIN, about.trim()));
        Ok(true)
    }

    async fn add(&self, global: &Global, path: &str, files: &mut Files) -> Result<()> {
        if path.starts_with("oci://") {
            // A tag cannot hold the + of a chart's version, so Helm publishes it as _.
            let source = OciSource {
                image: path.replace('+', "_"),
                ..OciSource::default()
            };
            let repository = global.registries()?.open(&source, None)?;
            return files.add_archive(&repository.pull_chart().await?[..]);
        }

        // An output inside a packed folder would become one of the files of the next pack.
        let output = std::path::absolute(&self.output)?;
        let folder = output
            .parent()
            .and_then(|folder| folder.canonicalize().ok());
        let input = Path::new(path).canonicalize()?;
        ensure!(
            folder.is_none_or(|folder| !folder.starts_with(&input)),
            "--output is inside it; write the module to another folder"
        );

        let mut left_out = files.gather(Path::new(path))?;
        if !left_out.is_empty() {
            left_out.sort();
            let names = text::some_of(left_out);
            warn(format!("passed over in {path}, as hidden: {names}"));
        }
        Ok(())
    }
}
