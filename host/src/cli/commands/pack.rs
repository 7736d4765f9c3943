//! `oarlock pack` makes one module of a plugin and files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oarlock_core::model::text;
use oarlock_manifests::{crd, description, module, pack, pack::Files};
use oarlock_modules::ChartRepository;
use oarlock_sandbox::Runtime;

use crate::{
    cli::{
        CommandResult, Global,
        flags::source::files_artifact,
        install::{kind_names, placement::write_atomically},
    },
    output::{PLAIN, paint, spinner, warn},
};

/// Combine a plugin and files into one module, such as helm.wasm and a chart; needs no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock pack helm.wasm ./podinfo -o podinfo.wasm
  oarlock pack helm.wasm podinfo-6.9.0.tgz oarlock.yaml -o podinfo.wasm
  oarlock pack helm.wasm oci://registry.example/charts/podinfo:6.9.0 -o podinfo.wasm
  oarlock pack helm.wasm oci://registry.example/charts/podinfo --version 6.x -o podinfo.wasm
  oarlock pack helm.wasm podinfo --repo https://charts.example --version '>=6.2 <7' -o podinfo.wasm")]
pub struct Args {
    /// A .wasm file, or oci://REFERENCE
    plugin: String,
    /// A folder, a file, a .tgz, or the oci://REFERENCE of a Helm chart; with --repo, the first is a chart's name
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
    /// The module to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The URL of a Helm repository, which has an index.yaml
    #[arg(long, value_name = "URL")]
    repo: Option<String>,
    /// Take the highest version in this range, written as for Helm, from --repo or from an oci:// chart with no tag
    /// [default: the highest that is no pre-release]
    #[arg(long, value_name = "RANGE")]
    version: Option<String>,
    /// The user for --repo
    #[arg(long, requires = "repo", requires = "password", value_name = "NAME")]
    username: Option<String>,
    /// The password for --repo, which goes to no other server
    #[arg(
        long,
        env = "OARLOCK_REPO_PASSWORD",
        hide_env_values = true,
        value_name = "TEXT"
    )]
    password: Option<String>,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let is_open = |path: &String| files_artifact(path).is_some_and(|it| !it.names_a_version());
        ensure!(
            self.version.is_none() || self.repo.is_some() || self.paths.iter().any(is_open),
            "--version is for a chart from --repo, or for an oci:// chart with no tag"
        );
        let plugin = global.read_module(&self.plugin).await;
        let plugin = plugin.with_context(|| format!("{} cannot be loaded", self.plugin))?;
        let (code, carried) = pack::split(&plugin);
        let mut files = Files::parse(carried).with_context(|| self.plugin.clone())?;
        for (index, path) in self.paths.iter().enumerate() {
            let added = match &self.repo {
                Some(url) if index == 0 => self.download(global, url, path, &mut files).await,
                _ => self.add(global, path, &mut files).await,
            };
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

    /// As in Helm, an empty --version counts as none.
    fn range(&self) -> &str {
        let given = self.version.as_deref();
        given.filter(|it| !it.is_empty()).unwrap_or("*")
    }

    /// Adds the chart `name` of a Helm repository.
    async fn download(
        &self,
        global: &Global,
        url: &str,
        name: &str,
        files: &mut Files,
    ) -> Result<()> {
        let login = self.username.as_deref().zip(self.password.as_deref());
        let repository =
            ChartRepository::new(global.registries()?, url, login).context("--repo")?;
        let progress = spinner(&format!("downloading {name}"));
        let chart = repository.download(name, self.range()).await?;
        drop(progress);
        if !chart.is_checked {
            warn(format!(
                "the index gives no digest for {name}, so the download is not checked"
            ));
        }
        files.add_archive(&chart.archive[..])
    }

    async fn add(&self, global: &Global, path: &str, files: &mut Files) -> Result<()> {
        if let Some(mut oci) = files_artifact(path) {
            oci.semver = (!oci.names_a_version()).then(|| self.range().into());
            return files.add_archive(&global.pull_files(&oci).await?[..]);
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
