//! A *pack* is a module that carries files: the plugin's code, unchanged, followed by one custom
//! section. So the code of many packs is recognised by its digest, and is compiled and stored once.
//!
//! The section holds, for each file in the order of the paths, the path and then the content. Each of
//! the two is preceded by its length in LEB128. Every later release must read this format.

pub mod chart_index;
pub mod gather;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use wasm_encoder::{CustomSection, Encode, Section};
use wasmparser::BinaryReader;

const SECTION: &str = "oarlock-files";
/// The length of a module's magic number and version.
const HEADER: usize = 8;
pub const MOST_FILES: usize = 10_000;
pub const MOST_BYTES: usize = 64 << 20;
const LONGEST_PATH: usize = 1024;

/// The files of a pack, within the limits on their number, size and paths.
#[derive(Debug, Default, PartialEq)]
pub struct Files {
    by_path: BTreeMap<String, Vec<u8>>,
    bytes: usize,
}

impl Files {
    pub fn add(&mut self, path: &str, content: Vec<u8>) -> Result<()> {
        ensure!(path.len() <= LONGEST_PATH, "a path is longer than 1 KiB");
        let is_inside = path.split('/').all(|part| !matches!(part, "" | "." | ".."));
        ensure!(
            is_inside && !path.contains(|c: char| c == '\\' || c.is_control()),
            "the path {path:?} is not a plain relative one"
        );
        ensure!(
            self.by_path.len() < MOST_FILES,
            "there are more than {MOST_FILES} files, the limit for a pack"
        );
        ensure!(
            content.len() <= self.room(),
            "with {path} the files are larger than 64 MiB, the limit for a pack"
        );
        ensure!(!self.by_path.contains_key(path), "{path} is there twice");
        self.bytes += content.len();
        self.by_path.insert(path.to_owned(), content);
        Ok(())
    }

    /// Like [`Self::add`], but takes the place of a file that has this path.
    pub fn replace(&mut self, path: &str, content: Vec<u8>) -> Result<()> {
        self.bytes -= self.by_path.remove(path).map_or(0, |old| old.len());
        self.add(path, content)
    }

    /// How many more bytes of content fit.
    fn room(&self) -> usize {
        MOST_BYTES - self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.by_path.is_empty()
    }

    pub fn paths(&self) -> impl ExactSizeIterator<Item = &String> {
        self.by_path.keys()
    }

    pub fn get(&self, path: &str) -> Option<&[u8]> {
        self.by_path.get(path).map(Vec::as_slice)
    }

    /// Parses the second part of what [`split`] returns.
    pub fn parse(section: &[u8]) -> Result<Self> {
        let mut files = Self::default();
        if section.is_empty() {
            return Ok(files);
        }
        let mut read = || {
            let mut reader = BinaryReader::new(section, 0);
            let (_, mut payload) = next_section(&mut reader)?;
            // Skip the section's name.
            payload.read_string()?;
            while !payload.eof() {
                let path = payload.read_string()?;
                let length = payload.read_var_u32()?;
                files.add(path, payload.read_bytes(length as usize)?.to_vec())?;
            }
            if !reader.eof() {
                bail!("another section follows them");
            }
            Ok(())
        };
        read().context("its files are damaged; pack it again")?;
        Ok(files)
    }

    /// Returns the pack of this code and these files.
    pub fn pack(&self, code: &[u8]) -> Vec<u8> {
        let mut data = Vec::new();
        for (path, content) in &self.by_path {
            path.encode(&mut data);
            content.encode(&mut data);
        }
        let section = CustomSection {
            name: SECTION.into(),
            data: data.into(),
        };
        let mut module = code.to_vec();
        section.append_to(&mut module);
        module
    }
}

/// Splits a module into its code and the section with its files, which is empty if it is no pack. A
/// malformed module counts as all code, and the compiler then says what is wrong with it.
pub fn split(module: &[u8]) -> (&[u8], &[u8]) {
    let mut reader = BinaryReader::new(module.get(HEADER..).unwrap_or_default(), 0);
    loop {
        let start = HEADER + reader.current_position();
        let Ok((id, mut payload)) = next_section(&mut reader) else {
            return (module, &[]);
        };
        // A custom section has the id 0, and starts with its name.
        if id == 0 && payload.read_string().is_ok_and(|name| name == SECTION) {
            return module.split_at(start);
        }
    }
}

/// Reads one section of a core module or a component, and returns its id and its payload. [`split`] reads every
/// plain module until this fails. So the error is wasmparser's own, which is cheap, and not anyhow's, which may
/// capture a backtrace.
fn next_section<'a>(reader: &mut BinaryReader<'a>) -> wasmparser::Result<(u8, BinaryReader<'a>)> {
    Ok((reader.read_u8()?, reader.read_reader()?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CODE: &[u8] = b"\0asm\x01\0\0\0\0\x03\x01vx";

    #[test]
    fn the_format_is_the_same_in_every_release() {
        let mut files = Files::default();
        files.add("b/c", b"2".into()).unwrap();
        files.add("a", Vec::new()).unwrap();
        let section = b"\0\x17\x0doarlock-files\x01a\0\x03b/c\x012";
        assert_eq!(files.pack(CODE), [CODE, section].concat());
    }

    #[test]
    fn no_path_leads_outside() {
        for path in ["../a", "/a", "a/../b", "a//b", "", "a\\b", "a\x1b[2J"] {
            assert!(Files::default().add(path, Vec::new()).is_err(), "{path}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_pack_gives_back_its_code_and_files_and_a_cut_one_never_gives_fewer_files(
            contents in prop::collection::btree_map("[a-c]{1,3}(/[é-ë ]{1,3})?", any::<Vec<u8>>(), 1..8),
            cut in any::<prop::sample::Index>(),
        ) {
            let mut files = Files::default();
            for (path, content) in contents {
                files.add(&path, content).unwrap();
            }
            let module = files.pack(CODE);
            let (code, section) = split(&module);
            prop_assert_eq!(code, CODE);
            prop_assert_eq!(Files::parse(section).unwrap(), files);

            let cut_short = &module[..cut.index(module.len())];
            prop_assert_eq!(split(cut_short), (cut_short, &[][..]));
        }
    }
}
