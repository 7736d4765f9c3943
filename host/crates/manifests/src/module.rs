//! Reads, zips and unzips WebAssembly modules, and enforces the limit on their size.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, ensure};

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
    let open = || flate2::read::MultiGzDecoder::new(&bytes[..]).take(LARGEST + 1);
    // Measure the output before keeping any of it, so that a gzip bomb takes no memory.
    let size = std::io::copy(&mut open(), &mut std::io::sink())
        .context("its gzip data is cut short or damaged")?;
    check_size(size).context("unzipped")?;
    let mut module = Vec::with_capacity(size as usize);
    open().read_to_end(&mut module)?;
    Ok(module)
}

pub fn zip(module: &[u8]) -> Result<Vec<u8>> {
    let mut zipped = Vec::new();
    flate2::read::GzEncoder::new(module, flate2::Compression::best()).read_to_end(&mut zipped)?;
    Ok(zipped)
}
