//! The flags that make the host pack a module with files, or follow a range of versions.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};
use oarlock_core::api::{FilesSource, OciSource};

use crate::cli::{
    Global,
    context::{Opened, oci_source},
};

#[derive(clap::Args)]
#[group(id = "source")]
pub struct Flags {
    /// Have the host pack PLUGIN with the oci://REFERENCE of a Helm chart, or with a small text file such as
    /// oarlock.yaml, which goes into the spec; may be repeated
    #[arg(long, value_name = "PATH", requires = "plugin")]
    files: Vec<String>,
    /// Follow the highest version in this range, written as for Helm, of the oci:// reference that has no tag
    #[arg(long, value_name = "RANGE", requires = "plugin")]
    version: Option<String>,
}

/// The artifact that an argument names as a source of files, if it starts with oci://.
pub fn files_artifact(argument: &str) -> Option<OciSource> {
    // A tag cannot hold the + of a chart's version, so Helm publishes it as _.
    oci_source(&argument.replace('+', "_"))
}

impl Flags {
    /// Opens a PLUGIN argument, as the host would load it with these flags.
    pub async fn open(&self, global: &Global, plugin: &str) -> Result<Opened> {
        let (image, files) = self.sources(plugin)?;
        global.open_with(plugin, image, files).await
    }

    /// The PLUGIN argument's place in a registry, if it has one, and what the host is to pack it with.
    pub fn sources(&self, plugin: &str) -> Result<(Option<OciSource>, Option<FilesSource>)> {
        let mut image = oci_source(plugin);
        let mut files = self.files()?;
        let chart = files.as_mut().and_then(|it| it.oci.as_mut());
        ensure!(
            self.version.is_some() || chart.as_ref().is_none_or(|it| it.names_a_version()),
            "--files: give the reference a tag, or pass the range to follow as --version"
        );
        if let Some(range) = &self.version {
            let references = image.iter_mut().chain(chart);
            let mut untagged = references.filter(|it| !it.names_a_version());
            let (Some(only), None) = (untagged.next(), untagged.next()) else {
                bail!(
                    "--version needs exactly one oci:// reference with no tag, as PLUGIN or in --files"
                );
            };
            only.semver = Some(range.clone());
        }
        Ok((image, files))
    }

    /// The --files that are on this machine.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let local = self.files.iter().filter(|it| oci_source(it).is_none());
        local.map(Path::new)
    }

    fn files(&self) -> Result<Option<FilesSource>> {
        let mut artifacts = self.files.iter().filter_map(|it| files_artifact(it));
        let mut source = FilesSource {
            oci: artifacts.next(),
            ..FilesSource::default()
        };
        ensure!(
            artifacts.next().is_none(),
            "--files takes only one oci:// reference"
        );
        for path in self.paths() {
            let added = add_inline(&mut source, path);
            added.with_context(|| format!("--files {}", path.display()))?;
        }
        Ok(Some(source).filter(|_| !self.files.is_empty()))
    }
}

fn add_inline(source: &mut FilesSource, path: &Path) -> Result<()> {
    const REMEDY: &str = "use `oarlock pack`, or publish it to a registry";
    ensure!(
        std::fs::metadata(path)?.is_file(),
        "it is not a file; {REMEDY}"
    );
    let mut content = Vec::new();
    let limit = FilesSource::MOST_INLINE_BYTES;
    std::fs::File::open(path)?
        .take(limit as u64 + 1)
        .read_to_end(&mut content)?;
    ensure!(content.len() <= limit, "it is larger than 16 KiB; {REMEDY}");
    let text = String::from_utf8(content).ok();
    let text = text.with_context(|| format!("it is not UTF-8 text; {REMEDY}"))?;

    let name = path.file_name().and_then(|name| name.to_str());
    let name = name.context("its name is not UTF-8")?;
    ensure!(
        source.inline.insert(name.into(), text).is_none(),
        "{name} is there twice"
    );
    Ok(())
}
