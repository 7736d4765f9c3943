//! The interface through which the SDK calls the host.

use std::rc::Rc;

use crate::{error::Result, http::HttpReply};

/// Identifies one Kubernetes object.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Target {
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

/// Mirrors the WIT resource `request`. The host calls a plugin again only when something that it has
/// read changes, so the SDK asks for each part only when the plugin does.
pub(crate) trait HostRequest {
    fn parent(&self) -> String;

    fn parent_without_status(&self) -> String;

    fn children(&self) -> Vec<Rc<dyn HostChild>>;

    fn child_field(&self, target: Target, pointer: &str) -> Option<String>;
    fn owns_external(&self, endpoint: &str, name: &str) -> bool;
    fn last_reply(&self, endpoint: &str, name: &str) -> Option<HttpReply>;
    /// This is the WIT's `http.get`, which only a reconciler may call.
    fn http_get(&self, endpoint: &str, path: &str) -> Result<HttpReply>;
}

/// Mirrors the WIT resource `observed-child`.
pub(crate) trait HostChild {
    fn target(&self) -> Target;

    fn object(&self) -> String;

    fn ready(&self) -> bool;

    fn failed(&self) -> bool;
}

/// Mirrors the WIT interface `context`, so that a plugin can also run natively.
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

    /// Milliseconds since the Unix epoch.
    fn now(&self) -> u64;

    fn random_bytes(&self, length: u32) -> Vec<u8>;
}
