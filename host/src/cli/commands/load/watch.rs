//! `load --watch` loads each new build.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::ensure;

use super::Args;
use crate::{
    cli::{CommandResult, Global},
    output,
};

impl Args {
    /// Loads the plugin whenever its files change, abandoning any load that is still under way.
    pub(super) async fn watch(&self, global: &Global, plugin: &str) -> CommandResult {
        ensure!(
            !plugin.starts_with("oci://"),
            "--watch follows a file; to follow a tag, set spec.plugin.oci.pollInterval"
        );
        loop {
            let loaded = self.file_stamps();
            let load = async {
                if let Err(error) = self.load(global).await {
                    output::error(&error);
                }
                note!("watching {plugin}");
                std::future::pending::<()>().await;
            };
            tokio::select! {
                () = self.wait_for_change(&loaded) => {}
                () = load => {}
            }
        }
    }

    /// The stamps of the module, and then of the config file and the --files.
    fn file_stamps(&self) -> Vec<Option<FileStamp>> {
        let paths = self.plugin.iter().map(Path::new);
        let paths = paths
            .chain(self.config.as_deref())
            .chain(self.source.paths());
        paths.map(file_stamp).collect()
    }

    /// Waits until the files differ from `loaded` and have stopped changing, so that a build has
    /// finished writing them.
    async fn wait_for_change(&self, loaded: &[Option<FileStamp>]) {
        let mut previous = loaded.to_vec();
        loop {
            let current = self.file_stamps();
            let module_exists = current[0].is_some();
            if current == previous && current != loaded && module_exists {
                return;
            }
            previous = current;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

/// A file's size and modification time.
type FileStamp = (u64, Option<SystemTime>);

fn file_stamp(path: &Path) -> Option<FileStamp> {
    let metadata = std::fs::metadata(path).ok()?;
    Some((metadata.len(), metadata.modified().ok()))
}
