//! Why a request to an endpoint has brought no usable reply.

use super::{HttpRead, HttpReply, HttpRequest};
use crate::model::{Problem, reason};

/// The failure of one request.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{cause}")]
pub struct HttpFailure {
    /// A sentence that names neither the endpoint nor the request, and holds no login.
    pub cause: String,
    /// Whether a person must act, as after a refused login.
    pub is_permanent: bool,
    /// Whether the server may have carried the request out even so.
    pub is_ambiguous: bool,
}

impl HttpFailure {
    /// The request has had no effect, and may succeed later.
    pub fn passing(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            is_permanent: false,
            is_ambiguous: false,
        }
    }

    /// The request has had no effect, and a person must act.
    pub fn permanent(cause: impl Into<String>) -> Self {
        Self {
            is_permanent: true,
            ..Self::passing(cause)
        }
    }

    /// The request may have been carried out.
    pub fn ambiguous(cause: impl Into<String>) -> Self {
        Self {
            is_ambiguous: true,
            ..Self::passing(cause)
        }
    }

    pub fn of_read(&self, read: &HttpRead) -> Problem {
        self.to_problem(reason::READ_FAILED, &read.to_string())
    }

    pub fn of_write(&self, endpoint: &str, request: &HttpRequest) -> Problem {
        let what = format!("{request} at the endpoint {endpoint}");
        self.to_problem(reason::APPLY_FAILED, &what)
    }

    fn to_problem(&self, reason: &str, what: &str) -> Problem {
        Problem {
            stalled: self.is_permanent,
            ..Problem::waiting(reason, format!("{what} failed: {}", self.cause)).retried()
        }
    }
}

impl HttpReply {
    /// The failure that this reply stands for, if it says nothing about the path. A 404 does, so it is no failure.
    pub fn failure(&self) -> Option<HttpFailure> {
        let answers = || format!("it answers {}", self.summary());
        Some(match self.status {
            401 | 403 | 407 => {
                HttpFailure::permanent(format!("the login is refused; {}", answers()))
            }
            300..=399 => HttpFailure {
                // These two may point to what a POST has just made.
                is_ambiguous: matches!(self.status, 302 | 303),
                ..HttpFailure::permanent(format!(
                    "it answers {} with a redirect, and none is followed; check the endpoint's URL",
                    self.status
                ))
            },
            408 | 425 | 429 => HttpFailure::passing(answers()),
            500.. => HttpFailure::ambiguous(answers()),
            _ => return None,
        })
    }

    /// Fails unless the reply says that the request has succeeded.
    pub fn require_success(self) -> Result<Self, HttpFailure> {
        let answers = || format!("it answers {}", self.summary());
        match self.failure() {
            Some(failure) => Err(failure),
            None if self.is_success() => Ok(self),
            // The external has changed since it was read, or is busy.
            None if matches!(self.status, 409 | 412 | 423) => Err(HttpFailure::passing(answers())),
            None => Err(HttpFailure::permanent(answers())),
        }
    }
}
