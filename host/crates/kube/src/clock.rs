//! The time by the API server's clock.
//!
//! Certificates are checked by that clock, and every host must agree on when a rollout's step began. So the
//! host does not follow its own wall clock, which may jump. It keeps a base time, and adds what the monotonic
//! clock has measured since. The base is reset when the `Date` header of a reply from the API server disagrees.

use std::{sync::LazyLock, time::Instant};

use http::{HeaderMap, header::DATE};
use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use parking_lot::Mutex;

/// A `Date` has only whole seconds, so a smaller difference is not corrected.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(2);

/// The base time, and the reading of the monotonic clock at that time.
static BASE: LazyLock<Mutex<(Timestamp, Instant)>> =
    LazyLock::new(|| Mutex::new((Timestamp::now(), Instant::now())));

pub fn now() -> Timestamp {
    let (time, instant) = *BASE.lock();
    time + instant.elapsed()
}

/// Corrects the clock by a reply to a request that was sent at `sent`.
pub(crate) fn follow(sent: Timestamp, headers: &HeaderMap) {
    let date = headers.get(DATE).and_then(|date| date.to_str().ok());
    let date = date.and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
    if let Some(date) = date
        && !(sent - TOLERANCE..=now() + TOLERANCE).contains(&date)
    {
        *BASE.lock() = (date, Instant::now());
    }
}
