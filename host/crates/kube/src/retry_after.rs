//! How long a server that throttles requests has asked its client to wait.

use std::time::Duration;

use http::{HeaderMap, StatusCode, header::RETRY_AFTER};

/// The longest `Retry-After` that a request waits for. After a longer one, the request fails.
pub const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// How many times a throttled request is repeated.
pub const MOST_RETRIES: usize = 10;

/// Returns `None` unless the reply is a 429 with a `Retry-After`.
pub fn wait_asked_for(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    if status != StatusCode::TOO_MANY_REQUESTS {
        return None;
    }
    retry_after(headers)
}

/// Reads `Retry-After`, which holds seconds or a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let parser = jiff::fmt::rfc2822::DateTimeParser::new();
    let wait = parser
        .parse_timestamp(value)
        .ok()?
        .duration_since(jiff::Timestamp::now());
    Some(wait.try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_seconds_or_a_date_and_counts_only_on_a_429() {
        let wait = |code: u16, value: &str| {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]);
            wait_asked_for(code.try_into().unwrap(), &headers).map(|wait| wait.as_secs())
        };
        assert_eq!(wait(429, "7"), Some(7));
        assert_eq!(wait(429, "Sat, 01 Jan 2000 00:00:00 GMT"), Some(0));
        assert!(wait(429, "Fri, 01 Jan 2100 00:00:00 GMT") > Some(3600));
        assert_eq!(wait(429, "soon"), None);
        assert_eq!(wait(500, "7"), None);
    }
}
