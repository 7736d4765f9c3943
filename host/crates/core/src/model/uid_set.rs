//! A set of objects that is small enough to be kept in a status. A rollout stores such sets, so that a new leader can
//! carry on with the same objects.

use std::collections::BTreeSet;

use super::Digest;

/// The most objects that are stored. This keeps a status far below the size limit of an object.
pub const MOST_STORED: usize = 30_000;

/// A hash of an object's UID. A parent's hash is also called its *bucket*, and decides at which percentage of a
/// rollout the parent moves to the candidate. The hash must stay the same in every release, or an upgrade would move
/// parents between revisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UidHash(pub(crate) u32);

impl UidHash {
    pub fn of(uid: &str) -> Self {
        Self((Digest::of(uid).prefix() >> 32) as u32)
    }

    pub fn is_within(self, percent: i64) -> bool {
        i64::from(self.0 % 100) < percent
    }
}

/// Each object is known by the hash of its UID, and is stored as the 8 hex digits of that.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UidSet(BTreeSet<UidHash>);

impl UidSet {
    pub fn of<'a>(uids: impl IntoIterator<Item = &'a Box<str>>) -> Self {
        uids.into_iter().map(|uid| UidHash::of(uid)).collect()
    }

    pub fn parse(stored: &str) -> Self {
        let parse = |digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let hashes = stored.as_bytes().chunks(8).filter_map(parse);
        hashes.map(UidHash).collect()
    }

    pub fn to_stored(&self) -> String {
        let stored = self.0.iter().take(MOST_STORED);
        stored.map(|hash| format!("{:08x}", hash.0)).collect()
    }

    pub fn contains(&self, hash: UidHash) -> bool {
        self.0.contains(&hash)
    }

    pub fn iter(&self) -> impl Iterator<Item = UidHash> {
        self.0.iter().copied()
    }
}

impl FromIterator<UidHash> for UidSet {
    fn from_iter<I: IntoIterator<Item = UidHash>>(hashes: I) -> Self {
        Self(hashes.into_iter().collect())
    }
}

impl Extend<UidHash> for UidSet {
    fn extend<I: IntoIterator<Item = UidHash>>(&mut self, hashes: I) {
        self.0.extend(hashes);
    }
}
