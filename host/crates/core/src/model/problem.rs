//! The error type for failures that are reported in the status of a parent or a controller.

/// The reasons that the host gives in conditions.
pub mod reason {
    pub const PLUGIN_FAILED: &str = "PluginFailed";
    pub const PLUGIN_TIMEOUT: &str = "PluginTimeout";
    pub const PLUGIN_OUT_OF_MEMORY: &str = "PluginOutOfMemory";
    pub const INVALID_OUTPUT: &str = "InvalidOutput";
    pub const NOT_GRANTED: &str = "NotGranted";
    pub const POLICY_DENIED: &str = "PolicyDenied";
    pub const NAME_TAKEN: &str = "NameTaken";
    pub const APPLY_FAILED: &str = "ApplyFailed";
    pub const CHILD_FAILED: &str = "ChildFailed";
    pub const CONTENDED: &str = "Contended";
    pub const PRUNE_HELD: &str = "PruneHeld";
    pub const READ_FAILED: &str = "ReadFailed";
    /// An endpoint cannot be reached, or refuses the login.
    pub const ENDPOINT_FAILED: &str = "EndpointFailed";
    pub const INVALID_SPEC: &str = "InvalidSpec";
    pub const CONVERSION_FAILED: &str = "ConversionFailed";
    /// No revision of the version that the parent names may serve it.
    pub const AWAITING_VERSION: &str = "AwaitingVersion";
    pub const RECONCILED: &str = "Reconciled";
    pub const PROGRESSING: &str = "Progressing";
    /// The plugin cannot work out all of the children yet.
    pub const INCOMPLETE: &str = "Incomplete";
    pub const DELETING: &str = "Deleting";
    /// A controller's CRD, or its stored parents, are being changed.
    pub const UPDATING_CRD: &str = "UpdatingCrd";
    pub const LOADING: &str = "Loading";

    /// Maps a failure's reason to one of a fixed set, for use as a metric label. Plugins can invent
    /// any number of reasons, so those all become `PluginFailed`.
    pub fn metric_label(reason: &str) -> &'static str {
        let failures = [
            PLUGIN_TIMEOUT,
            PLUGIN_OUT_OF_MEMORY,
            INVALID_OUTPUT,
            NOT_GRANTED,
            POLICY_DENIED,
            NAME_TAKEN,
            APPLY_FAILED,
            CHILD_FAILED,
            CONTENDED,
            PRUNE_HELD,
            READ_FAILED,
            CONVERSION_FAILED,
            AWAITING_VERSION,
        ];
        failures
            .into_iter()
            .find(|known| *known == reason)
            .unwrap_or(PLUGIN_FAILED)
    }
}

/// A failure or an obstacle, as the reason and message of a condition, with what it takes to get past it.
#[derive(Clone, Debug, PartialEq, Hash, thiserror::Error)]
#[error("{reason}: {message}")]
pub struct Problem {
    pub reason: String,
    pub message: String,
    /// Whether a person must act. If not, waiting may be enough.
    pub stalled: bool,
    /// Whether to try again on a timer, even if no watched object changes.
    pub retry: bool,
}

impl Problem {
    /// A problem that lasts until someone changes an input.
    pub fn stalled(reason: &str, message: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            message: message.into(),
            stalled: true,
            retry: false,
        }
    }

    /// A problem that is expected to clear without anyone's help.
    pub fn waiting(reason: &str, message: impl Into<String>) -> Self {
        Self {
            stalled: false,
            ..Self::stalled(reason, message)
        }
    }

    /// The same problem, to be tried again on a timer.
    pub fn retried(self) -> Self {
        Self {
            retry: true,
            ..self
        }
    }

    pub fn invalid_output(message: impl Into<String>) -> Self {
        Self::stalled(reason::INVALID_OUTPUT, message)
    }

    pub fn not_granted(message: impl Into<String>) -> Self {
        Self::stalled(reason::NOT_GRANTED, message)
    }
}
