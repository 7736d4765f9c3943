//! The cache folder, for modules and their compiled code. Losing any of it costs only time.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use sha2::{Digest, Sha256};

/// Entries that were not read for this long are removed.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// Beyond this size, the entries that were read longest ago are removed.
const KEPT_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub struct DiskCache(Option<Arc<Path>>);

impl DiskCache {
    /// A cache below `folder`, or else below the user's cache folder. If that cannot be used, it
    /// holds nothing.
    pub fn open(folder: Option<PathBuf>) -> Self {
        let variable = |name| {
            std::env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let default = || {
            Some(
                variable("XDG_CACHE_HOME")
                    .or_else(|| Some(variable("HOME")?.join(".cache")))?
                    .join("oarlock"),
            )
        };
        let Some(folder) = folder.or_else(default).map(|folder| folder.join("entries")) else {
            return Self(None);
        };
        match make_private(&folder) {
            Ok(()) => Self(Some(folder.into())),
            Err(error) => {
                tracing::warn!(
                    "nothing is cached, since {} cannot be used: {error}",
                    folder.display()
                );
                Self(None)
            }
        }
    }

    /// `None` if the entry is missing or corrupt.
    pub async fn get(&self, name: &str) -> Option<Vec<u8>> {
        self.copy(name, |_| Ok(Vec::new())).await
    }

    pub async fn has(&self, name: &str) -> bool {
        self.copy(name, |_| Ok(io::sink())).await.is_some()
    }

    /// Like [`Self::get`], for a caller that maps the entry into memory. The copy is a file with no name, so
    /// nobody can cut it short or overwrite it, which would crash the process that has mapped it.
    pub async fn get_private_file(&self, name: &str) -> Option<File> {
        self.copy(name, |folder| tempfile::tempfile_in(folder))
            .await
    }

    async fn copy<W: Write + Send + 'static>(
        &self,
        name: &str,
        open: fn(&Path) -> io::Result<W>,
    ) -> Option<W> {
        let folder = self.0.clone()?;
        let path = folder.join(name);
        let copy = move || {
            make_private(&folder).ok()?;
            let mut copy = open(&folder).ok()?;
            read(&path, &mut copy).ok()?.then_some(copy)
        };
        tokio::task::spawn_blocking(copy).await.ok()?
    }

    pub async fn put(&self, name: &str, content: Vec<u8>) {
        let (Some(folder), name) = (self.0.clone(), name.to_owned()) else {
            return;
        };
        let written = tokio::task::spawn_blocking(move || {
            make_private(&folder)?;
            evict(&folder, KEPT_BYTES.saturating_sub(content.len() as u64))?;
            write(&folder, &name, &content)
        });
        if let Ok(Err(error)) = written.await {
            tracing::warn!("could not write to the cache: {error}");
        }
    }
}

/// Makes the folder if it is not there. It is called before each use, since the folder can be deleted at any
/// time, and whoever can write compiled code in its place can run anything as the host.
fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let metadata = fs::metadata(folder)?;
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o002 != 0 {
        return Err(io::Error::other("other users can write to it"));
    }
    Ok(())
}

/// Copies the content, and returns whether it has the checksum that follows it.
fn read(path: &Path, into: &mut impl Write) -> io::Result<bool> {
    // Linux caches a file in pieces as large as its writes, and maps a piece whole when one page of it runs.
    let mut buffer = vec![0; 16 << 10];
    let mut file = File::open(path)?;
    let mut hasher = Sha256::new();
    let mut content = (&file).take(file.metadata()?.len().saturating_sub(32));
    while let length @ 1.. = content.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
        into.write_all(&buffer[..length])?;
    }
    file.read_exact(&mut buffer[..32])?;
    file.set_modified(SystemTime::now()).ok();
    Ok(hasher.finalize()[..] == buffer[..32])
}

/// Nobody ever sees half an entry.
fn write(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.write_all(&Sha256::digest(content))?;
    file.persist(folder.join(name))?;
    Ok(())
}

fn evict(folder: &Path, mut room: u64) -> io::Result<()> {
    let describe = |entry: io::Result<fs::DirEntry>| {
        let (path, metadata) = entry
            .and_then(|entry| Ok((entry.path(), entry.metadata()?)))
            .ok()?;
        Some((
            metadata.modified().ok()?.elapsed().unwrap_or_default(),
            metadata.len(),
            path,
        ))
    };
    let mut entries: Vec<_> = fs::read_dir(folder)?.filter_map(describe).collect();
    entries.sort();
    for (age, size, path) in entries {
        match room.checked_sub(size).filter(|_| age < KEPT_FOR) {
            Some(left) => room = left,
            None => drop(fs::remove_file(path)),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_corrupt_entry_reads_as_missing() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache::open(Some(folder.path().into()));
        cache.put("a", b"content".into()).await;
        assert_eq!(cache.get("a").await.unwrap(), b"content");
        File::options()
            .append(true)
            .open(folder.path().join("entries/a"))
            .unwrap()
            .write_all(b"!")
            .unwrap();
        assert_eq!(cache.get("a").await, None);
    }

    #[test]
    fn the_entries_read_longest_ago_leave_first() {
        let folder = tempfile::tempdir().unwrap();
        for (name, days) in [("new", 0), ("older", 2), ("old", 1), ("ancient", 31)] {
            write(folder.path(), name, &[0; 68]).unwrap();
            let time = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
            File::open(folder.path().join(name))
                .unwrap()
                .set_modified(time)
                .unwrap();
        }
        let left =
            || ["new", "old", "older", "ancient"].map(|name| folder.path().join(name).exists());
        evict(folder.path(), 1000).unwrap();
        assert_eq!(left(), [true, true, true, false]);
        evict(folder.path(), 250).unwrap();
        assert_eq!(left(), [true, true, false, false]);
    }
}
