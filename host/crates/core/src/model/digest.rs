//! Hashes: SHA-256 digests, which are the same in every release, and two hashes for caches, which
//! are not.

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

/// A collision-resistant hash: the first 128 bits of a SHA-256. Its result may differ between
/// builds, since the input goes through Rust's `Hash`. So only a cache may store it.
pub fn strong_hash(value: impl Hash) -> u128 {
    let mut hasher = StrongHasher(Sha256::new());
    value.hash(&mut hasher);
    let digest = hasher.0.finalize();
    digest[..16]
        .iter()
        .fold(0, |hash, byte| hash << 8 | u128::from(*byte))
}

struct StrongHasher(Sha256);

impl Hasher for StrongHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        Digest(self.0.clone().finalize().into()).prefix()
    }
}

/// A fast hash. Its result may differ between builds, so only a cache may store it.
pub fn quick_hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
