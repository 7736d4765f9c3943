//! Tells a cache that is catching up, and is worth waiting for, from one whose kind is down.

use std::time::Duration;

use oarlock_core::timers::timers;
use tokio::time::Instant;

use crate::ApiError;

/// How long the API server may refuse a list before its kind counts as down. New RBAC takes a moment to
/// come into effect, and so does an API server that has just started.
const LONGEST_REFUSAL: Duration = Duration::from_secs(3);

/// A period during which a cache is not up to date.
pub(crate) struct Outage {
    since: Instant,
    /// Nothing waits for the cache any longer.
    pub is_down: bool,
    /// A read has waited for the cache in vain, so the next ones fail at once.
    pub is_overdue: bool,
}

impl Outage {
    pub fn new() -> Self {
        Self {
            since: Instant::now(),
            is_down: false,
            is_overdue: false,
        }
    }

    /// Marks the cache as down if the outage has lasted too long for this sort of fault. No reply (code 0) and
    /// throttling (429) have their own limit, since they are not refusals.
    pub fn note(&mut self, fault: &ApiError) {
        let limit = match fault.code {
            0 | 429 => timers().silence,
            _ => LONGEST_REFUSAL,
        };
        self.is_down |= self.since.elapsed() > limit;
    }
}
