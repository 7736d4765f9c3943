//! Reads, zips and unzips WebAssembly modules, and enforces the limit on their size.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use flate2::{
    Compression,
    read::{GzEncoder, MultiGzDecoder},
};

/// The label on each ConfigMap that holds a part of a module. Its value is the number of parts.
pub const PARTS_LABEL: &str = "oarlock.dev/module-parts";
pub const LARGEST: u64 = 256 << 20;
const TOO_LARGE: &str = "it is larger than 256 MiB, the limit for a module";

pub fn check_size(size: u64) -> Result<()> {
    ensure!(size <= LARGEST, TOO_LARGE);
    Ok(())
}

/// Reads a module from a file, which may be gzipped. This blocks the thread.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let metadata = std::fs::metadata(path)?;
    ensure!(metadata.is_file(), "it is not a file");
    check_size(metadata.len())?;
    unzip(std::fs::read(path)?)
}

/// Decompresses gzipped bytes, and returns any others unchanged. This blocks the thread.
pub fn unzip(bytes: Vec<u8>) -> Result<Vec<u8>> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(bytes);
    }
    let open = || MultiGzDecoder::new(&bytes[..]).take(LARGEST + 1);
    // Measure the output before keeping any of it, so that a gzip bomb takes no memory.
    let size = std::io::copy(&mut open(), &mut std::io::sink())
        .context("its gzip data is cut short or damaged")?;
    check_size(size).context("unzipped")?;
    let mut module = Vec::with_capacity(size as usize);
    open().read_to_end(&mut module)?;
    Ok(module)
}

/// Gzips a module for its copy in the cluster. The best compression would take five times as long, and
/// save a fifteenth of the size. Do not change the level, since a copy's bytes must be the same in
/// every release. This blocks the thread.
pub fn zip(module: &[u8]) -> Result<Vec<u8>> {
    let mut zipped = Vec::new();
    GzEncoder::new(module, Compression::new(3)).read_to_end(&mut zipped)?;
    Ok(zipped)
}

/// Gzips a module as tightly as possible. Returns `None` as soon as that takes more than `room`
/// bytes. This blocks the thread.
pub fn zip_to_fit(module: &[u8], room: usize) -> Result<Option<Vec<u8>>> {
    let mut zipped = Vec::new();
    GzEncoder::new(module, Compression::best())
        .take(room as u64 + 1)
        .read_to_end(&mut zipped)?;
    Ok(Some(zipped).filter(|zipped| zipped.len() <= room))
}

#[cfg(test)]
mod tests {
    use oarlock_core::model::Digest;

    use super::*;

    /// Bytes that compress differently at each level.
    fn module() -> Vec<u8> {
        let words = (0..20_000_u64).map(|number| format!("{:x} ", number * number % 5003));
        String::from_iter(words).into_bytes()
    }

    #[test]
    fn a_module_fits_a_room_of_exactly_its_zipped_size() {
        let zipped = zip_to_fit(&module(), 1 << 20).unwrap().unwrap();
        assert_eq!(zip_to_fit(&module(), zipped.len() - 1).unwrap(), None);
        assert_eq!(
            zip_to_fit(&module(), zipped.len()).unwrap().as_ref(),
            Some(&zipped)
        );
        assert_eq!(unzip(zipped).unwrap(), module());
    }

    /// The parts of a copy are immutable, and are named by the module's digest. If a new level or a new
    /// version of flate2 gave other bytes, Git could not apply them over the old parts, and one
    /// release could complete another's half-written copy with parts that do not match.
    #[test]
    fn a_zipped_copy_is_the_same_in_every_release() {
        let zipped = zip(&module()).unwrap();
        assert_eq!(Digest::of(&zipped).short(), "7aa8699c4f62");
        assert_eq!(unzip(zipped).unwrap(), module());
    }
}
