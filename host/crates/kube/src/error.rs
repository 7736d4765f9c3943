//! The error of a failed request, and whether the request is worth retrying.
//!
//! Errors are told apart by their code, reason and causes, since messages differ between servers.

use std::time::Duration;

use oarlock_core::model::fields::items;
use serde_json::Value;

/// The API server's cause for refusing a new object in a namespace that is being deleted.
const NAMESPACE_TERMINATING: &str = "NamespaceTerminating";
/// The host's own cause for a 403 in a namespace that does not exist, and so has no RoleBindings.
const NAMESPACE_MISSING: &str = "NamespaceMissing";

/// Why a request to the API server has failed: the server's refusal, or the lack of a reply.
#[derive(Clone, Debug, Default, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status code, or 0 if there was no reply.
    pub code: u16,
    pub message: String,
    /// The reason in the Status object, such as `Invalid`. Empty if the API server gave none.
    reason: String,
    causes: Box<[Cause]>,
    /// How long the API server has asked to be left alone.
    pub(super) retry_after: Option<Duration>,
    /// Set when a list's continue token has expired. This token resumes the list, at a later
    /// resourceVersion.
    pub(super) continue_token: Option<Box<str>>,
}

#[derive(Clone, Debug, PartialEq)]
struct Cause {
    reason: String,
    /// A path such as `spec.ports[1].name`.
    field: String,
}

impl ApiError {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            ..Self::default()
        }
    }

    /// Builds the error from a Status object, or from the plain `body` of a reply that holds none.
    pub(super) fn from_status(code: u16, status: &Value, body: &str) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let messages = [text(&status["message"]), body.trim().to_owned()];
        let message = messages.into_iter().find(|message| !message.is_empty());
        let causes = items(&status["details"]["causes"]).map(|cause| Cause {
            reason: text(&cause["reason"]),
            field: text(&cause["field"]),
        });
        Self {
            code,
            message: message.unwrap_or_else(|| format!("the API server answered {code}")),
            reason: text(&status["reason"]),
            causes: causes.collect(),
            retry_after: status["details"]["retryAfterSeconds"]
                .as_u64()
                .map(Duration::from_secs),
            continue_token: status["metadata"]["continue"].as_str().map(Box::from),
        }
    }

    pub(super) fn no_reply(cause: impl Into<anyhow::Error>) -> Self {
        Self::new(
            0,
            format!(
                "no reply from the API server: {}",
                cause.into().root_cause()
            ),
        )
    }

    pub fn malformed(cause: anyhow::Error) -> Self {
        Self::new(0, format!("the reply is malformed: {cause}"))
    }

    pub(super) fn namespace_terminating(namespace: &str) -> Self {
        Self::forbidden_for(
            NAMESPACE_TERMINATING,
            format!("the namespace {namespace} is being deleted"),
        )
    }

    pub(super) fn namespace_missing(namespace: &str) -> Self {
        let remedy = "create it, and run `oarlock load` again for the RBAC in it";
        Self::forbidden_for(
            NAMESPACE_MISSING,
            format!("the namespace {namespace} does not exist; {remedy}"),
        )
    }

    fn forbidden_for(cause: &str, message: String) -> Self {
        let causes = Box::new([Cause {
            reason: cause.into(),
            field: String::new(),
        }]);
        Self {
            causes,
            ..Self::new(403, message)
        }
    }

    fn has_cause(&self, reason: &str) -> bool {
        self.causes.iter().any(|cause| cause.reason == reason)
    }

    /// The paths of the fields that make an object invalid. Any other error has none.
    pub fn invalid_fields(&self) -> Vec<&str> {
        self.causes
            .iter()
            .filter(|_| self.code == 422)
            .map(|cause| cause.field.as_str())
            .collect()
    }

    /// The object is not there, or is about to go with its namespace.
    pub fn is_gone(&self) -> bool {
        self.is_not_found() || self.is_namespace_gone()
    }

    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    /// The object is not the one, or not in the state, that the request assumed.
    pub fn is_conflict(&self) -> bool {
        self.code == 409 || self.invalid_fields().contains(&"metadata.uid")
    }

    pub fn is_namespace_terminating(&self) -> bool {
        self.has_cause(NAMESPACE_TERMINATING)
    }

    /// Whether a create is refused because its namespace does not exist.
    pub fn is_namespace_missing(&self) -> bool {
        self.has_cause(NAMESPACE_MISSING)
            || (self.is_not_found() && self.message.starts_with("namespaces "))
    }

    /// The namespace is being deleted, or does not exist.
    pub(super) fn is_namespace_gone(&self) -> bool {
        self.is_namespace_terminating() || self.has_cause(NAMESPACE_MISSING)
    }

    /// A ResourceQuota refuses with a plain 403 that has no cause, so only the message identifies
    /// it.
    pub fn is_over_quota(&self) -> bool {
        self.code == 403 && self.message.contains("exceeded quota")
    }

    /// Whether RBAC has refused the request, and not admission. Only the message tells the two apart.
    pub fn lacks_rights(&self) -> bool {
        let says = |words| self.message.contains(words);
        self.code == 403
            && (says("is forbidden: User ") || says("is attempting to grant RBAC permissions"))
    }

    /// Whether the client may not act as the user that it has named.
    pub fn may_not_impersonate(&self) -> bool {
        self.lacks_rights() && self.message.contains("cannot impersonate")
    }

    /// Whether an update is refused because it changes what cannot change in this way, such as a volume that
    /// would shrink. Most such refusals have no cause of their own, so the message counts too.
    pub fn is_immutable(&self) -> bool {
        let says = |words: &[&str]| words.iter().any(|it| self.message.contains(it));
        match self.code {
            422 => says(&[
                "immutable",
                "can not be less than",
                "may not change",
                "cannot change",
                "updates to statefulset spec",
                "may not be changed",
            ]),
            403 => says(&["can be resized"]),
            _ => false,
        }
    }

    /// Whether an apply has failed only because another field manager has written the object in another API
    /// version, and the object does not fit that version's schema. If the applied manifest itself does not fit,
    /// the message mentions the "typed patch object" instead.
    pub fn is_version_mismatch(&self) -> bool {
        self.message.contains("field not declared in schema")
            && !self.message.contains("failed to create typed patch object")
    }

    /// Whether this is a 500 with no reason. The API server sends that for an apply that does not
    /// fit the schema and for an object that is too large for etcd, but also for a brief failure of
    /// etcd.
    pub fn is_unexplained(&self) -> bool {
        self.code == 500 && self.reason.is_empty()
    }

    /// Whether an [unexplained](Self::is_unexplained) error is about the object, and not about etcd's health.
    pub fn is_misfit(&self) -> bool {
        let causes = [
            "failed to create typed",
            "failed to convert",
            "too large",
            "larger than max",
        ];
        self.is_unexplained() && causes.iter().any(|it| self.message.contains(it))
    }

    /// The same request will fail again until a person changes something.
    pub fn is_permanent(&self) -> bool {
        matches!(self.code, 400 | 405 | 413 | 415 | 422)
    }

    /// Whether the error should count as permanent once it has lasted for a while. An API server
    /// that has just started answers 403 until it has read its RBAC, and new RBAC takes a moment to
    /// reach every server.
    pub fn is_permanent_if_it_lasts(&self) -> bool {
        (self.code == 403 && !self.is_namespace_gone()) || self.is_unexplained()
    }

    /// The write may have succeeded despite the error.
    pub fn is_ambiguous(&self) -> bool {
        self.code == 0 || self.code >= 500
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn error(code: u16, message: &str, cause: Value) -> ApiError {
        ApiError::from_status(
            code,
            &json!({"message": message, "details": {"causes": [cause]}}),
            "",
        )
    }

    #[test]
    fn the_cause_decides_and_the_words_do_not() {
        assert!(
            error(
                403,
                "Zugriff verweigert",
                json!({"reason": "NamespaceTerminating"})
            )
            .is_namespace_terminating()
        );
        assert!(
            !error(403, "denied because it is being terminated", json!({}))
                .is_namespace_terminating()
        );
        assert!(error(422, "ungültig", json!({"field": "metadata.uid"})).is_conflict());
        assert!(
            !error(
                422,
                "\"metadata.uid\" is no image",
                json!({"field": "spec.image"})
            )
            .is_conflict()
        );
    }
}
