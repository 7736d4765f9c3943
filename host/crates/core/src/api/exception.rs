//! An entry of a WasmPolicy's `spec.exceptions`. The doc comments on the fields are the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LabelSelector, Operator};
use crate::model::text;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exception {
    /// The names of the rules to waive, as `oarlock inspect` lists them. "*" is every rule.
    #[schemars(length(min = 1, max = 256))]
    pub rules: Vec<String>,
    /// The namespaces of the objects. "*" is every namespace, and also covers cluster-scoped objects.
    #[schemars(length(min = 1, max = 256))]
    pub namespaces: Vec<String>,
    /// Only objects of these kinds, such as DaemonSet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 256))]
    pub kinds: Vec<String>,
    /// Only objects with these names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 256))]
    pub names: Vec<String>,
    /// Only objects with these labels. A Pod template is selected by its own labels. To put the labels on an object in
    /// these namespaces, a user then needs the verb exempt on the WasmPolicy.
    #[serde(default, skip_serializing_if = "LabelSelector::is_empty")]
    pub selector: LabelSelector,
    /// The time from which the exception no longer applies, such as 2027-06-01T00:00:00Z.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "date-time"))]
    pub expires: Option<String>,
    /// Why the exception is made. Logs and reports repeat it.
    #[schemars(length(min = 1, max = 512))]
    pub reason: String,
}

fn has(list: &[String], wanted: &str) -> bool {
    list.iter().any(|it| it == wanted || it == "*")
}

impl Exception {
    pub const MOST: usize = 256;

    /// A time that cannot be read counts as past.
    pub fn expiry(&self) -> Option<Timestamp> {
        Some(self.expires.as_ref()?.parse().unwrap_or(Timestamp::MIN))
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expiry().is_some_and(|it| it <= now)
    }

    pub fn waives(&self, rule: &str) -> bool {
        has(&self.rules, rule)
    }

    pub fn is_for_every_namespace(&self) -> bool {
        has(&self.namespaces, "*")
    }

    pub fn is_for_kind(&self, kind: &str) -> bool {
        self.kinds.is_empty() || has(&self.kinds, kind)
    }

    /// Whether it is for this object, if that has the labels of its selector.
    pub fn is_for(&self, namespace: &str, kind: &str, name: &str) -> bool {
        has(&self.namespaces, namespace)
            && self.is_for_kind(kind)
            && (self.names.is_empty() || has(&self.names, name))
    }

    /// Returns the field that is wrong, and why.
    pub(super) fn check(&self) -> Result<(), (&'static str, String)> {
        for (field, list) in [("rules", &self.rules), ("namespaces", &self.namespaces)] {
            if list.is_empty() {
                return Err((field, r#"it is empty; write "*" for all"#.into()));
            }
        }
        for (field, list) in [("namespaces", &self.namespaces), ("names", &self.names)] {
            if let Some(glob) = list.iter().find(|it| it.len() > 1 && it.contains('*')) {
                let cause =
                    "is a pattern, which a tenant could choose a name to fit; list the names";
                return Err((field, format!("{glob:?} {cause}")));
            }
        }
        if let Some(name) = self
            .namespaces
            .iter()
            .find(|it| *it != "*" && !text::is_label(it))
        {
            return Err((
                "namespaces",
                format!("{name:?} is not the name of a namespace"),
            ));
        }
        let is_kind = |it: &&String| {
            *it == "*"
                || it.starts_with(char::is_uppercase) && it.chars().all(char::is_alphanumeric)
        };
        if let Some(kind) = self.kinds.iter().find(|it| !is_kind(it)) {
            return Err((
                "kinds",
                format!("{kind:?} is not a kind, such as DaemonSet"),
            ));
        }
        let mut operators = self.selector.match_expressions.iter().map(|it| it.operator);
        if operators.any(|it| matches!(it, Operator::NotIn | Operator::DoesNotExist)) {
            let cause = "with NotIn or DoesNotExist, anyone could earn the exception by leaving a label out";
            return Err(("selector", cause.into()));
        }
        if let Some(time) = self
            .expires
            .as_ref()
            .filter(|it| it.parse::<Timestamp>().is_err())
        {
            return Err((
                "expires",
                format!("{time:?} is not a time such as 2027-06-01T00:00:00Z"),
            ));
        }
        if self.reason.trim().is_empty() {
            return Err(("reason", "it is empty".into()));
        }
        Ok(())
    }
}
