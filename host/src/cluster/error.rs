//! A request that failed, and what that says about trying again.

use serde_json::Value;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// 0 if there was no reply.
    pub code: u16,
    pub message: String,
}

impl ApiError {
    pub(super) fn from_status(code: u16, status: &Value, text: &str) -> Self {
        let message = status["message"].as_str().filter(|message| !message.is_empty()).unwrap_or(text.trim());
        Self {
            code,
            message: if message.is_empty() {
                format!("the API server answered {code}")
            } else {
                message.into()
            },
        }
    }

    pub(super) fn no_reply(cause: impl Into<anyhow::Error>) -> Self {
        Self { code: 0, message: format!("no reply from the API server: {}", cause.into().root_cause()) }
    }

    pub(super) fn namespace_terminating() -> Self {
        Self {
            code: 403,
            message: "its namespace is closed because it is being terminated, or is gone".into(),
        }
    }

    /// The object is not there, or is about to go with its namespace.
    pub(super) fn is_gone(&self) -> bool {
        self.is_not_found() || self.is_namespace_terminating()
    }

    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    /// The object is not the one, or not in the state, that the request assumed.
    pub fn is_conflict(&self) -> bool {
        self.code == 409 || (self.code == 422 && self.message.contains("metadata.uid"))
    }

    pub fn is_namespace_terminating(&self) -> bool {
        self.code == 403 && self.message.contains("because it is being terminated")
    }

    /// The same request will fail again until a person changes something.
    pub fn is_permanent(&self) -> bool {
        match self.code {
            // The admission plugin that checks ownerReferences learns of a new CRD only after a while.
            403 => !self.is_namespace_terminating() && !self.message.contains("cannot find RESTMapping"),
            400 | 405 | 413 | 415 | 422 => true,
            // An apply that does not fit the schema is reported as the server's fault.
            500 => self.message.contains("failed to create typed"),
            _ => false,
        }
    }

    /// The write may have been made all the same.
    pub fn is_ambiguous(&self) -> bool {
        self.code == 0 || (self.code >= 500 && !self.is_permanent())
    }
}
