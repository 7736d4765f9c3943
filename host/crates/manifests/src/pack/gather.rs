//! Collects the files for a pack from folders, single files and archives.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};

use super::{Files, MOST_BYTES};

/// The limit on nested folders. Without it, a link to a folder above it would be followed for ever.
const DEEPEST: usize = 32;
/// The most that an archive may hold when it is unzipped, with its headers and all that is left out.
const LARGEST_ARCHIVE: u64 = 2 * MOST_BYTES as u64;

impl Files {
    /// Adds the content of a folder or a `.tgz`, or else the file itself. Returns the hidden files
    /// that it has left out.
    pub fn gather(&mut self, path: &Path) -> Result<Vec<String>> {
        let mut left_out = Vec::new();
        let metadata = std::fs::metadata(path)?;
        if metadata.is_dir() {
            let root = path.canonicalize()?;
            self.add_folder(&root, &root, "", &mut left_out)?;
            return Ok(left_out);
        }

        ensure!(metadata.is_file(), "it is neither a file nor a folder");
        let name = name_of(path)?;
        let file = std::fs::File::open(path)?;
        if name.ends_with(".tgz") || name.ends_with(".tar.gz") {
            self.add_archive(file)?;
        } else {
            self.add_read(name, file)?;
        }
        Ok(left_out)
    }

    /// Adds a file from a reader. Stops reading as soon as the content is known not to fit.
    fn add_read(&mut self, path: &str, reader: impl Read) -> Result<()> {
        let mut content = Vec::new();
        reader
            .take(self.room() as u64 + 1)
            .read_to_end(&mut content)
            .with_context(|| format!("{path} cannot be read"))?;
        self.add(path, content)
    }

    /// `prefix` is the folder's path in the pack: empty, or ending in a slash.
    fn add_folder(
        &mut self,
        root: &Path,
        folder: &Path,
        prefix: &str,
        left_out: &mut Vec<String>,
    ) -> Result<()> {
        ensure!(
            prefix.matches('/').count() < DEEPEST,
            "{prefix} is more than {DEEPEST} folders deep; look for a link that leads in a circle"
        );
        for entry in std::fs::read_dir(folder)? {
            let entry = entry?.path();
            let name = name_of(&entry)?;
            let path = format!("{prefix}{name}");
            if is_litter(name) {
                continue;
            }
            // Hidden files at the top are often private, as .env is. A plugin may need an ignore file.
            if path.starts_with('.') && !path.ends_with("ignore") {
                left_out.push(path);
                continue;
            }

            let target = entry
                .canonicalize()
                .with_context(|| format!("{path} cannot be read"))?;
            ensure!(
                target.starts_with(root),
                "{path} is a link that leads out of the folder; put a copy in its place"
            );
            if target.is_dir() {
                self.add_folder(root, &target, &format!("{path}/"), left_out)?;
            } else {
                ensure!(target.is_file(), "{path} is neither a file nor a folder");
                self.add_read(&path, std::fs::File::open(target)?)?;
            }
        }
        Ok(())
    }

    /// Adds the files of a gzipped tar archive. If they are all in one folder, as a chart's are, that
    /// folder's content goes at the top.
    pub fn add_archive(&mut self, zipped: impl Read) -> Result<()> {
        let found = unpack(zipped)?;
        let top_of = |path: &String| path.split_once('/').map(|(top, _)| format!("{top}/"));
        let top = found.paths().next().and_then(top_of);
        let top = top.filter(|top| found.paths().all(|path| path.starts_with(top)));
        let prefix_length = top.map_or(0, |top| top.len());

        for (path, content) in found.by_path {
            let path = &path[prefix_length..];
            // Hidden files at the top are left out. That includes an ignore file, since whoever made the
            // archive has applied it already.
            if !path.starts_with('.') {
                self.add(path, content)?;
            }
        }
        Ok(())
    }
}

/// Reads an archive into memory. Nothing of it is ever written to disk.
fn unpack(zipped: impl Read) -> Result<Files> {
    const DAMAGED: &str =
        "it is not a gzipped tar archive, is cut short, or unzips to over 128 MiB";
    let unzipped = flate2::read::MultiGzDecoder::new(zipped).take(LARGEST_ARCHIVE);
    let mut archive = tar::Archive::new(unzipped);
    let mut files = Files::default();
    for entry in archive.entries().context(DAMAGED)? {
        let entry = entry.context(DAMAGED)?;
        let path = String::from_utf8(entry.path_bytes().into_owned())
            .context("a name in it is not UTF-8")?;
        let path = path.trim_start_matches("./");
        let kind = entry.header().entry_type();
        if kind.is_dir() || kind.is_pax_global_extensions() || path.split('/').any(is_litter) {
            continue;
        }
        if !kind.is_file() {
            bail!("{path:?} is a link or a device, and an archive may hold only files");
        }
        files.add_read(path, entry)?;
    }

    // The checksum comes after the last file, and is checked only when it is read.
    let mut rest = archive.into_inner();
    std::io::copy(&mut rest, &mut std::io::sink()).context(DAMAGED)?;
    // If nothing is left of the limit, the archive was cut off at `LARGEST_ARCHIVE`.
    ensure!(rest.limit() > 0, DAMAGED);
    Ok(files)
}

/// Whether git or macOS has left this behind.
fn is_litter(name: &str) -> bool {
    matches!(name, ".git" | ".DS_Store" | "__MACOSX") || name.starts_with("._")
}

fn name_of(path: &Path) -> Result<&str> {
    let name = path.file_name().and_then(|name| name.to_str());
    name.with_context(|| format!("the name of {} is not UTF-8", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::module;

    /// An archive of one-byte files. Its names are written as given, which `tar`'s own setter refuses.
    fn archive(entries: &[(&str, tar::EntryType)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (path, kind) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_entry_type(*kind);
            header.set_size(1);
            header.set_cksum();
            builder.append(&header, &b"x"[..]).unwrap();
        }
        module::zip(&builder.into_inner().unwrap()).unwrap()
    }

    fn unpacked(archive: &[u8]) -> Result<Vec<String>> {
        let mut files = Files::default();
        files.add_archive(archive)?;
        Ok(files.paths().cloned().collect())
    }

    fn of_files(paths: &[&str]) -> Vec<u8> {
        let entries = paths.iter().map(|path| (*path, tar::EntryType::Regular));
        archive(&entries.collect::<Vec<_>>())
    }

    #[test]
    fn an_archives_one_folder_goes_at_the_top_whatever_macos_has_added() {
        let chart = of_files(&[
            "./._web",
            "./web/Chart.yaml",
            "./web/a/b",
            "./web/.helmignore",
        ]);
        assert_eq!(unpacked(&chart).unwrap(), ["Chart.yaml", "a/b"]);
        assert_eq!(unpacked(&of_files(&["a/b", "c"])).unwrap(), ["a/b", "c"]);
    }

    #[test]
    fn an_archive_that_reaches_outside_or_is_cut_short_is_refused() {
        let whole = of_files(&["web/a"]);
        for (archive, words) in [
            (of_files(&["web/../../a"]), "not a plain relative"),
            (of_files(&["/etc/a"]), "not a plain relative"),
            (of_files(&["web/a", "web/a"]), "twice"),
            (archive(&[("web/a", tar::EntryType::Symlink)]), "is a link"),
            (archive(&[("web/a", tar::EntryType::Link)]), "is a link"),
            (whole[..whole.len() - 4].to_vec(), "cut short"),
        ] {
            let error = unpacked(&archive).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn a_folder_keeps_its_private_files_and_its_links_stay_inside() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        std::fs::create_dir(path("sub")).unwrap();
        for name in [".env", ".helmignore", ".DS_Store", "sub/.rc"] {
            std::fs::write(path(name), "x").unwrap();
        }
        std::os::unix::fs::symlink("sub/.rc", path("link")).unwrap();
        let mut files = Files::default();
        assert_eq!(files.gather(folder.path()).unwrap(), [".env"]);
        assert_eq!(
            Vec::from_iter(files.paths()),
            [".helmignore", "link", "sub/.rc"]
        );

        for (target, words) in [("..", "leads out of"), (".", "in a circle")] {
            std::fs::remove_file(path("link")).unwrap();
            std::os::unix::fs::symlink(target, path("link")).unwrap();
            let error = Files::default().gather(folder.path()).unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
