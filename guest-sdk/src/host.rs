//! The interface through which the SDK calls the host.

use crate::error::Result;

/// Identifies one Kubernetes object.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Target {
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

/// Mirrors the WIT interfaces `context` and `files`, so that a plugin can also run natively.
/// `exports.rs` implements it with the real host's functions, and `testing.rs` with a fake. The
/// config and all objects are JSON text.
pub(crate) trait Host {
    fn config(&self) -> String;

    fn get(&self, target: Target) -> Result<Option<String>>;

    fn select(
        &self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
        selector: &str,
    ) -> Result<Vec<String>>;

    fn cluster(&self) -> Option<String>;

    fn file_paths(&self) -> Vec<String>;

    fn read_file(&self, path: &str) -> Option<Vec<u8>>;

    /// Milliseconds since the Unix epoch.
    fn now(&self) -> u64;

    fn random_bytes(&self, length: u32) -> Vec<u8>;
}
