//! The on-disk cache of plugin modules and their compiled code. Any entry can be fetched or
//! compiled again, so losing one costs only time.
//!
//! Each entry is one file, which holds the content followed by its SHA-256. The file's modification
//! time records when it was last used.

use std::{
    fs,
    fs::{DirBuilder, File},
    io,
    io::{Read, Seek, SeekFrom, Write},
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
/// The length of the SHA-256 at the end of each entry.
const CHECKSUM_LENGTH: usize = 32;
/// The size of each write to a file that will be mapped. Linux caches a file in pieces as large as the
/// writes that made it, and maps a whole piece when one of its pages is used. Large writes would
/// therefore raise the resident memory.
const PIECE: usize = 16 << 10;

/// A handle to the cache folder. It holds `None` if there is no usable folder.
#[derive(Clone)]
pub struct DiskCache(Option<Arc<Path>>);

impl DiskCache {
    /// Opens the cache below `folder`, or by default below the user's cache folder. If the folder
    /// cannot be used, the cache stores nothing and every lookup misses.
    pub fn open(folder: Option<PathBuf>) -> Self {
        let Some(folder) = folder.or_else(default_folder) else {
            return Self(None);
        };
        let folder = folder.join("entries");
        match ensure_private_folder(&folder) {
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

    /// The content of an entry, or `None` if it is missing or corrupt.
    pub async fn get(&self, name: &str) -> Option<Vec<u8>> {
        self.copy(name, |_| Ok(Vec::new())).await
    }

    /// Whether the entry exists and is intact. This reads all of it.
    pub async fn has(&self, name: &str) -> bool {
        self.copy(name, |_| Ok(io::sink())).await.is_some()
    }

    /// The SHA-256 that an entry was stored with. It does not show that the entry is intact.
    pub async fn checksum(&self, name: &str) -> Option<[u8; CHECKSUM_LENGTH]> {
        let path = self.0.as_ref()?.join(name);
        let read = move || {
            let mut file = File::open(path).ok()?;
            file.seek(SeekFrom::End(-(CHECKSUM_LENGTH as i64))).ok()?;
            let mut checksum = [0; CHECKSUM_LENGTH];
            file.read_exact(&mut checksum).ok()?;
            Some(checksum)
        };
        tokio::task::spawn_blocking(read).await.ok()?
    }

    /// Like [`Self::get`], for a caller that maps the entry into memory. It returns a copy in an
    /// unnamed file, which nobody can truncate or overwrite. Either would crash the process that
    /// has mapped it.
    pub async fn get_private_file(&self, name: &str) -> Option<File> {
        self.copy(name, |folder| tempfile::tempfile_in(folder))
            .await
    }

    /// Writes an unnamed file in the cache's folder, for a caller that maps it. It is not a cache
    /// entry, and is deleted when it is closed. This blocks the thread.
    pub fn private_file_of(&self, content: &[u8]) -> Option<File> {
        let mut file = tempfile::tempfile_in(self.0.as_ref()?).ok()?;
        for piece in content.chunks(PIECE) {
            file.write_all(piece).ok()?;
        }
        Some(file)
    }

    /// Copies an entry into the writer that `open` makes from the cache folder's path. Returns the
    /// writer if the entry exists and is intact.
    async fn copy<W: Write + Send + 'static>(
        &self,
        name: &str,
        open: fn(&Path) -> io::Result<W>,
    ) -> Option<W> {
        let folder = self.0.clone()?;
        let path = folder.join(name);
        let task = tokio::task::spawn_blocking(move || {
            ensure_private_folder(&folder).ok()?;
            let mut writer = open(&folder).ok()?;
            let is_intact = read_entry(&path, &mut writer).ok()?;
            is_intact.then_some(writer)
        });
        task.await.ok()?
    }

    /// Stores an entry, after evicting others to make room. A failure is only logged.
    pub async fn put(&self, name: &str, content: Vec<u8>) {
        let Some(folder) = self.0.clone() else {
            return;
        };
        let name = name.to_owned();
        let written = tokio::task::spawn_blocking(move || {
            ensure_private_folder(&folder)?;
            evict(&folder, KEPT_BYTES.saturating_sub(content.len() as u64))?;
            write_entry(&folder, &name, &content)
        });
        if let Ok(Err(error)) = written.await {
            tracing::warn!("could not write to the cache: {error}");
        }
    }
}

/// `$XDG_CACHE_HOME/oarlock`, or else `$HOME/.cache/oarlock`.
fn default_folder() -> Option<PathBuf> {
    let variable = |name| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let user_cache = match variable("XDG_CACHE_HOME") {
        Some(folder) => folder,
        None => variable("HOME")?.join(".cache"),
    };
    Some(user_cache.join("oarlock"))
}

/// Creates the folder if it is missing, and fails if another user owns it or it is world-writable.
/// Whoever can plant compiled code there can run anything as the host. The folder can be deleted
/// and replaced at any time, so this is called before each use.
fn ensure_private_folder(folder: &Path) -> io::Result<()> {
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

/// Copies an entry's content to `into`, and returns whether it matches the stored checksum.
fn read_entry(path: &Path, into: &mut impl Write) -> io::Result<bool> {
    let mut buffer = vec![0; PIECE];
    let mut file = File::open(path)?;
    let mut hasher = Sha256::new();
    let content_length = file
        .metadata()?
        .len()
        .saturating_sub(CHECKSUM_LENGTH as u64);
    let mut content = (&file).take(content_length);
    while let length @ 1.. = content.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
        into.write_all(&buffer[..length])?;
    }

    let mut checksum = [0; CHECKSUM_LENGTH];
    file.read_exact(&mut checksum)?;
    // Record the use, so that `evict` keeps this entry longer.
    file.set_modified(SystemTime::now()).ok();
    Ok(hasher.finalize()[..] == checksum[..])
}

/// Writes to a temporary file and renames it, so that a reader never sees a partial entry.
fn write_entry(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.write_all(&Sha256::digest(content))?;
    file.persist(folder.join(name))?;
    Ok(())
}

/// Removes the entries that are older than `KEPT_FOR`, and those that do not fit in `room` bytes.
/// The most recently used entries get the room first.
fn evict(folder: &Path, mut room: u64) -> io::Result<()> {
    let describe = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        let metadata = entry.metadata().ok()?;
        let age = metadata.modified().ok()?.elapsed().unwrap_or_default();
        Some((age, metadata.len(), entry.path()))
    };
    let mut entries: Vec<_> = fs::read_dir(folder)?.filter_map(describe).collect();
    entries.sort();

    for (age, size, path) in entries {
        if age < KEPT_FOR && size <= room {
            room -= size;
        } else {
            fs::remove_file(path).ok();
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
            write_entry(folder.path(), name, &[0; 68]).unwrap();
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
