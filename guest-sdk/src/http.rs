//! Requests to an endpoint, and its replies.

use serde::{Serialize, de::DeserializeOwned};

use crate::error::{Result, parse, to_json};

/// A request that the host sends for the plugin. The host adds the endpoint's URL and its login.
#[derive(Clone, Debug, PartialEq)]
pub struct HttpRequest {
    /// PUT, POST, PATCH or DELETE.
    pub method: String,
    /// It begins with `/`, is percent-encoded, and may have a query. See [`escape`].
    pub path: String,
    /// Each header's name and value.
    pub headers: Vec<(String, String)>,
    /// The body, which may be empty.
    pub body: Vec<u8>,
}

impl HttpRequest {
    /// A request with no headers and no body.
    pub fn new(method: &str, path: impl Into<String>) -> Self {
        Self {
            method: method.into(),
            path: path.into(),
            headers: Vec::new(),
            body: Vec::new(),
        }
    }

    /// Sets the body and its `Content-Type`.
    pub fn json(mut self, body: impl Serialize) -> Self {
        self.body = to_json(&body).into();
        self.header("content-type", "application/json")
    }

    /// Adds a header. Most need `allow_headers` in `plugin!`.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }
}

/// An endpoint's reply, without any header that carries a login.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HttpReply {
    /// The status code.
    pub status: u16,
    /// Each header's name, in lower case, and its value.
    pub headers: Vec<(String, String)>,
    /// The body, which may be empty.
    pub body: Vec<u8>,
}

impl HttpReply {
    /// A reply with a JSON body, for a test.
    pub fn new(status: u16, body: impl Serialize) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: to_json(&body).into(),
        }
    }

    /// Whether the status is 2xx.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Whether the status is 404 or 410.
    pub fn is_not_found(&self) -> bool {
        matches!(self.status, 404 | 410)
    }

    /// Deserializes the body. An empty one is null.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let text = String::from_utf8_lossy(&self.body);
        parse(
            if text.is_empty() { "null" } else { &text },
            "UnexpectedReply",
            "its reply",
        )
    }
}

/// Percent-encodes text for one segment of a path, or for a value in a query.
pub fn escape(text: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}
