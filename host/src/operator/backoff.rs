//! How long to wait before another try. This is for the host's tasks and their background work. A parent's backoff is
//! in [`oarlock_core::pacing`].

use std::time::Duration;

/// `first`, doubled for each earlier failure up to `longest`, less up to a quarter at random.
pub fn backoff(failures: u32, first: Duration, longest: Duration) -> Duration {
    oarlock_core::pacing::backoff(failures, first, longest, fastrand::f64())
}
