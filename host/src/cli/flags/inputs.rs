//! The flags that name the input files of `render` and `check`.

use std::path::PathBuf;

use anyhow::Result;
use oarlock_cases::{Inputs, Options};
use oarlock_manifests::files;

use crate::output::warn;

/// What `render` and `check` have in common.
#[derive(clap::Args)]
pub struct Flags {
    /// YAML or JSON: a file, a folder, or - for standard input; may be repeated
    #[arg(short, long, required = true, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Also read the folders within each folder
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Objects that the plugin can read; may be repeated
    #[arg(long, value_name = "FILE")]
    reads: Vec<PathBuf>,
    /// The plugin's config
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The time, such as 2026-01-01T00:00:00Z [default: the present]
    #[arg(long, value_name = "TIME")]
    now: Option<String>,
    /// The namespace of objects that name none
    #[arg(short, long, default_value = "default", value_name = "NAME")]
    namespace: String,
}

impl Flags {
    pub fn has_config(&self) -> bool {
        self.config.is_some()
    }

    /// Reads the files. `children` are those of `render --children`.
    pub fn read(self, children: &[PathBuf]) -> Result<Inputs> {
        let all = self
            .filename
            .iter()
            .chain(children)
            .chain(&self.reads)
            .chain(&self.config);
        anyhow::ensure!(
            all.filter(|path| path.as_os_str() == "-").count() < 2,
            "standard input can stand for only one file"
        );

        let objects = |paths: &[PathBuf]| {
            let mut remarks = Vec::new();
            let objects = files::objects(paths, self.recursive, &mut remarks);
            for remark in remarks {
                warn(remark);
            }
            objects
        };
        let subjects = objects(&self.filename)?;
        anyhow::ensure!(
            !subjects.is_empty(),
            "{} holds no object",
            self.filename[0].display()
        );
        Ok(Inputs {
            subjects,
            children: objects(children)?,
            reads: objects(&self.reads)?,
            replies: Vec::new(),
            config: self
                .config
                .as_deref()
                .map(files::config)
                .transpose()?
                .unwrap_or_default(),
            options: Options {
                now: self.now,
                ..Options::default()
            },
            namespace: self.namespace,
        })
    }
}
