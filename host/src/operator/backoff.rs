//! How long to wait before another try.

use std::time::Duration;

/// `first`, doubled for each earlier failure up to `longest`, less up to a quarter at random.
pub fn backoff(failures: u32, first: Duration, longest: Duration) -> Duration {
    let delay = first.saturating_mul(1 << failures.min(20)).min(longest);
    delay.mul_f64(0.75 + fastrand::f64() / 4.0)
}
