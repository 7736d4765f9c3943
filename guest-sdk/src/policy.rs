//! Admission policies: the `Policy` trait, its input (`Review`) and its output (`Verdict`).

use std::{ops::Deref, rc::Rc};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    context::Context,
    declare::Plugin,
    error::{Result, parse, to_json},
    host::Host,
};

/// A plugin that accepts, rejects or amends objects. Declare it with `judges`.
///
/// ```
/// use oarlock_sdk::{Policy, Result, Review, Value, Verdict, json, plugin, testing::Trial};
///
/// plugin!(Owners { judges: ["deployments.apps"] });
///
/// impl Policy for Owners {
///     fn evaluate(review: &Review<Self>, verdict: &mut Verdict) -> Result<()> {
///         if review.object::<Value>()?.is_some_and(|object| object["metadata"]["labels"]["owner"].is_null()) {
///             verdict.deny("metadata.labels.owner", "name the team that owns this");
///         }
///         Ok(())
///     }
/// }
///
/// let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}});
/// let verdict = Trial::<Owners>::create(deployment).evaluate().unwrap();
/// assert_eq!(verdict.denials()[0].field(), "metadata.labels.owner");
/// ```
pub trait Policy: Plugin {
    /// Judges one object. Leaving `verdict` untouched accepts it. If this returns an error, the
    /// WasmPolicy's `failurePolicy` decides.
    fn evaluate(review: &Review<Self>, verdict: &mut Verdict) -> Result<()>;
}

/// The write that a policy is asked to judge. It comes either from another plugin or from a request
/// to the API server.
pub struct Review<P: Plugin> {
    context: Context<P>,
    object: Option<String>,
    old_object: Option<String>,
    attributes: Value,
}

impl<P: Plugin> Deref for Review<P> {
    type Target = Context<P>;

    fn deref(&self) -> &Context<P> {
        &self.context
    }
}

impl<P: Plugin> Review<P> {
    pub(crate) fn new(
        host: Rc<dyn Host>,
        object: Option<String>,
        old_object: Option<String>,
        attributes: &str,
    ) -> Result<Self> {
        Ok(Self {
            context: Context::new(host)?,
            object,
            old_object,
            attributes: serde_json::from_str(attributes)?,
        })
    }

    /// The object, as a struct or a [`Value`]. `None` for a delete.
    pub fn object<K: DeserializeOwned>(&self) -> Result<Option<K>> {
        self.object
            .as_deref()
            .map(|json| parse(json, "InvalidObject", "the object"))
            .transpose()
    }

    /// The object as it is stored. `None` for a create.
    pub fn old_object<K: DeserializeOwned>(&self) -> Result<Option<K>> {
        self.old_object
            .as_deref()
            .map(|json| parse(json, "InvalidObject", "the old object"))
            .transpose()
    }

    /// The operation: CREATE, UPDATE, DELETE or CONNECT.
    pub fn operation(&self) -> &str {
        self.attributes["operation"].as_str().unwrap_or_default()
    }

    /// The object's kind.
    pub fn kind(&self) -> &str {
        self.attributes["kind"]["kind"].as_str().unwrap_or_default()
    }

    /// The fields of the Kubernetes AdmissionRequest, such as `userInfo`, except for the object and
    /// the old object.
    pub fn attributes(&self) -> &Value {
        &self.attributes
    }
}

/// A policy's decision about an object. The methods that take `&self` let tests inspect it.
#[derive(Debug)]
pub struct Verdict {
    denials: Vec<Denial>,
    warnings: Vec<String>,
    reports: Vec<Report>,
    pub(crate) replacement: Option<String>,
}

/// One reason for which a policy rejects an object.
#[derive(Debug, PartialEq)]
pub struct Denial {
    field: String,
    message: String,
}

impl Denial {
    /// The path of the offending field, or an empty string.
    pub fn field(&self) -> &str {
        &self.field
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.message
    }
}

/// What follows when a rule is broken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// The object is rejected.
    Deny,
    /// The object is accepted, and the message is shown to whoever made the request.
    Warn,
    /// The object is accepted, and the message is shown only in the host's log and in audits.
    Log,
}

/// One violation of a named rule.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The rule's name.
    pub rule: String,
    /// What follows from the violation.
    pub action: Action,
    /// The path of the offending field, or an empty string.
    pub field: String,
    /// What is wrong.
    pub message: String,
}

impl Verdict {
    pub(crate) fn new() -> Self {
        Self {
            denials: Vec::new(),
            warnings: Vec::new(),
            reports: Vec::new(),
            replacement: None,
        }
    }

    /// Rejects the object. Call this once for each violation. `field` is a path such as
    /// `spec.containers[0].image`, or empty.
    pub fn deny(&mut self, field: impl Into<String>, message: impl Into<String>) {
        self.denials.push(Denial {
            field: field.into(),
            message: message.into(),
        });
    }

    /// Adds a warning, which is shown to whoever made the request.
    pub fn warn(&mut self, message: impl Into<String>) {
        self.warnings.push(message.into());
    }

    /// Like [`deny`](Self::deny) and [`warn`](Self::warn), for a policy of several rules. Exceptions, metrics and audits
    /// go by the rule's name, which must be among the `rules` in `plugin!`.
    pub fn report(
        &mut self,
        rule: impl Into<String>,
        action: Action,
        field: impl Into<String>,
        message: impl Into<String>,
    ) {
        self.reports.push(Report {
            rule: rule.into(),
            action,
            field: field.into(),
            message: message.into(),
        });
    }

    /// Has `object` stored in place of the reviewed one. This needs `mutating: true` in `plugin!`.
    /// Edit the object as a [`Value`], since a struct drops the fields that it does not know.
    pub fn replace(&mut self, object: impl Serialize) {
        self.replacement = Some(to_json(&object));
    }

    /// What [`report`](Self::report) was given.
    pub fn reports(&self) -> &[Report] {
        &self.reports
    }

    /// What [`deny`](Self::deny) was given.
    pub fn denials(&self) -> &[Denial] {
        &self.denials
    }

    /// The warnings.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// What [`replace`](Self::replace) was given.
    pub fn replacement(&self) -> Option<Value> {
        serde_json::from_str(self.replacement.as_deref()?).ok()
    }
}
