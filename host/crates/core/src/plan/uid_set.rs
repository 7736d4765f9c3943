//! A set of objects that is small enough to be kept in a status.

use std::collections::BTreeSet;

use super::assignment::RolloutBucket;

/// The most objects that are stored. This keeps a status far below the size limit of an object.
pub const MOST_STORED: usize = 30_000;

/// Each object is known by the hash of its UID, and is stored as the 8 hex digits of that.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UidSet(BTreeSet<RolloutBucket>);

impl UidSet {
    pub fn of<'a>(uids: impl IntoIterator<Item = &'a Box<str>>) -> Self {
        uids.into_iter().map(|uid| RolloutBucket::of(uid)).collect()
    }

    pub fn parse(stored: &str) -> Self {
        let parse = |digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let hashes = stored.as_bytes().chunks(8).filter_map(parse);
        hashes.map(RolloutBucket).collect()
    }

    pub fn to_stored(&self) -> String {
        let stored = self.0.iter().take(MOST_STORED);
        stored.map(|hash| format!("{:08x}", hash.0)).collect()
    }

    pub fn contains(&self, hash: RolloutBucket) -> bool {
        self.0.contains(&hash)
    }

    pub fn iter(&self) -> impl Iterator<Item = RolloutBucket> {
        self.0.iter().copied()
    }
}

impl FromIterator<RolloutBucket> for UidSet {
    fn from_iter<I: IntoIterator<Item = RolloutBucket>>(hashes: I) -> Self {
        Self(hashes.into_iter().collect())
    }
}

impl Extend<RolloutBucket> for UidSet {
    fn extend<I: IntoIterator<Item = RolloutBucket>>(&mut self, hashes: I) {
        self.0.extend(hashes);
    }
}
