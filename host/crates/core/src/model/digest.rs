//! Hashes: SHA-256 for values that are stored, and a fast hash for values that stay in memory.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use sha2::{Digest as _, Sha256};

/// A SHA-256 digest. It prints as 64 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The first twelve hex digits, for names and messages.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }

    /// The first 64 bits.
    pub fn prefix(&self) -> u64 {
        self.0[..8]
            .iter()
            .fold(0, |prefix, byte| prefix << 8 | u64::from(*byte))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// A fast hash. Its result may differ between builds, so it must never be stored.
pub fn quick_hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
