//! Why a plugin gives no answer.

use std::fmt;

/// The result of a plugin's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// After an error the host changes no child, and shows the reason and the message in the parent's
/// conditions. `?` turns any other error into one with the reason `PluginFailed`.
#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) retry: bool,
}

impl Error {
    /// A person must act. The plugin is called again when its parent, a child or a read changes.
    /// `reason` is one CamelCase word.
    pub fn stalled(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            message: message.into(),
            retry: false,
        }
    }

    /// It may pass by itself. The plugin is also called again after a growing delay.
    pub fn retry(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            retry: true,
            ..Self::stalled(reason, message)
        }
    }

    /// The cause as one word.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The cause for people.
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

/// The error names the path of the field that does not fit.
pub(crate) fn parse<T: serde::de::DeserializeOwned>(
    json: &str,
    reason: &str,
    what: &str,
) -> Result<T> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(
        |error| {
            let cause = error.inner().to_string();
            let cause = cause
                .rsplit_once(" at line ")
                .map_or(&*cause, |(cause, _)| cause);
            Error::stalled(
                reason,
                format!("{what} cannot be read: {}: {cause}", error.path()),
            )
        },
    )
}

pub(crate) fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("a map in the value has keys that are not strings")
}
