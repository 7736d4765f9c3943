//! The host's requests, from the API server's audit log.

use std::{
    io::{Seek, SeekFrom},
    path::PathBuf,
};

use serde_json::Value;

/// The requests that the API server has received since this was made.
pub struct Audit {
    path: PathBuf,
    /// The length of the log at that time.
    start: u64,
    /// A write can be seen a moment before it is logged, so the log after `start` may hold requests
    /// that are older than this.
    opened: jiff::Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub verb: String,
    /// Such as `configmaps` or `webapps/status`.
    pub resource: String,
    /// `namespace/name`, or `name`.
    pub name: String,
    pub code: u64,
    /// The user that the host impersonated, or empty if there was none.
    pub user: String,
    pub uri: String,
    /// When the API server received the request.
    pub received: jiff::Timestamp,
    /// When it answered.
    pub at: jiff::Timestamp,
}

impl Entry {
    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&&*self.verb) && !self.uri.contains("dryRun")
    }

    /// Whether the host made the request as an impersonated service account. That leaves out
    /// events, and requests about the host itself or Oarlock's own resources.
    pub fn is_work(&self) -> bool {
        !self.user.is_empty()
    }
}

impl Audit {
    pub(crate) fn from_now(path: PathBuf) -> Self {
        Self {
            start: std::fs::metadata(&path).map_or(0, |file| file.len()),
            path,
            opened: jiff::Timestamp::now(),
        }
    }

    /// How much the log has grown since this was made.
    pub fn bytes(&self) -> u64 {
        std::fs::metadata(&self.path).unwrap().len() - self.start
    }

    pub fn entries(&self) -> Vec<Entry> {
        let mut file = std::fs::File::open(&self.path).unwrap();
        file.seek(SeekFrom::Start(self.start)).unwrap();
        let log = std::io::read_to_string(file).unwrap();
        // The API server may be in the middle of a line, both at `start` and at the end.
        let lines = log
            .split_inclusive('\n')
            .filter(|line| line.starts_with(r#"{"kind":"Event""#) && line.ends_with('\n'));
        let events = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        let entry = |event: Value| {
            let text = |pointer: &str| {
                event
                    .pointer(pointer)
                    .and_then(Value::as_str)
                    .unwrap_or_default()
                    .to_owned()
            };
            let join = |parts: [&str; 2]| {
                parts
                    .map(|part| text(&format!("/objectRef/{part}")))
                    .join("/")
                    .trim_matches('/')
                    .to_owned()
            };
            let name = if text("/objectRef/resource") == "namespaces" {
                text("/objectRef/name")
            } else {
                join(["namespace", "name"])
            };
            let code = event["responseStatus"]["code"].as_u64().unwrap_or(0);
            let user = text("/impersonatedUser/username");
            Entry {
                verb: text("/verb"),
                resource: join(["resource", "subresource"]),
                name,
                code,
                user,
                uri: text("/requestURI"),
                received: text("/requestReceivedTimestamp").parse().unwrap(),
                at: text("/stageTimestamp").parse().unwrap(),
            }
        };
        events
            .filter(|event| (event["stage"] == "ResponseStarted") == (event["verb"] == "watch"))
            .map(entry)
            .filter(|entry| entry.received >= self.opened)
            .collect()
    }

    /// Returns the attempts to write a parent or a child, including those that failed.
    pub fn writes(&self) -> Vec<Entry> {
        self.entries()
            .into_iter()
            .filter(|entry| entry.is_write() && entry.is_work())
            .collect()
    }
}
