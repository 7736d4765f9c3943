//! Expands a folder into its manifest files, and reports the visible entries that it skips.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oarlock_core::model::text;

#[derive(Default)]
struct Listing {
    files: Vec<PathBuf>,
    unread_folders: Vec<PathBuf>,
    other_files: Vec<PathBuf>,
}

/// Lists the manifest files in the folder `path`. Any other path is returned as it is.
pub fn expand(path: &Path, recursive: bool, remarks: &mut Vec<String>) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut listing = Listing::default();
    listing.add(path, recursive)?;
    let names = |paths: &[PathBuf]| text::some_of(paths.iter().map(|path| path.display()));
    if !listing.unread_folders.is_empty() {
        let remedy = if recursive {
            "links to folders are not followed"
        } else {
            "-R reads subfolders"
        };
        remarks.push(format!(
            "passed over: {}; {remedy}",
            names(&listing.unread_folders)
        ));
    }
    if !listing.other_files.is_empty() {
        remarks.push(format!(
            "passed over: {}; only .yaml, .yml and .json files are read",
            names(&listing.other_files)
        ));
    }
    ensure!(
        !listing.files.is_empty(),
        "{}: the folder has no .yaml, .yml or .json file",
        path.display()
    );
    Ok(listing.files)
}

impl Listing {
    fn add(&mut self, folder: &Path, recursive: bool) -> Result<()> {
        let list = || {
            std::fs::read_dir(folder)?
                .map(|entry| Ok(entry?.path()))
                .collect::<std::io::Result<Vec<_>>>()
        };
        let mut paths = list().with_context(|| folder.display().to_string())?;
        paths.sort();
        // Hidden files are skipped silently, because editors, git and macOS leave them behind.
        paths.retain(|path| {
            path.file_name()
                .is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
        });
        for path in paths {
            let has_ending = |ending: &str| {
                path.extension()
                    .is_some_and(|own| own.eq_ignore_ascii_case(ending))
            };
            if path.is_dir() && recursive && !path.is_symlink() {
                self.add(&path, recursive)?;
            } else if path.is_dir() {
                self.unread_folders.push(path);
            } else if path.is_file() && ["yaml", "yml", "json"].into_iter().any(has_ending) {
                self.files.push(path);
            } else {
                self.other_files.push(path);
            }
        }
        Ok(())
    }
}
