//! The error that a plugin returns, and the JSON helpers that the other modules share.

use std::fmt;

/// The result of a plugin's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The reason that a call of a plugin failed.
///
/// After an error the host changes no child, and shows the reason and the message in the parent's
/// conditions. `?` turns any other error into a [`stalled`](Self::stalled) one with the reason
/// `PluginFailed`.
#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) retry: bool,
}

impl Error {
    /// An error that someone has to fix. The plugin is called again only when its parent, a child
    /// or an object that it read changes. `reason` is one CamelCase word.
    pub fn stalled(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            message: message.into(),
            retry: false,
        }
    }

    /// An error that may clear up by itself. The plugin is called again on a change, as with
    /// [`stalled`](Self::stalled), and also after a delay that grows with each failure.
    pub fn retry(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            retry: true,
            ..Self::stalled(reason, message)
        }
    }

    /// The cause as one CamelCase word.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The cause as a human-readable message.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.message)
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::stalled("PluginFailed", error.to_string())
    }
}

/// Deserializes `json`. On failure, the error has the given `reason`, and its message names `what`
/// was being read and the path of the field that does not fit.
pub(crate) fn parse<T: serde::de::DeserializeOwned>(
    json: &str,
    reason: &str,
    what: &str,
) -> Result<T> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
        // Drop serde_json's line and column, which refer to text that the user never sees.
        let cause = error.inner().to_string();
        let cause = cause
            .rsplit_once(" at line ")
            .map_or(&*cause, |(cause, _)| cause);
        let path = error.path();
        Error::stalled(reason, format!("{what} cannot be read: {path}: {cause}"))
    })
}

pub(crate) fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("a map in the value has keys that are not strings")
}
