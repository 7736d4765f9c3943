//! The question that is put to a policy, and its answer.

use std::{ops::Deref, rc::Rc};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Context, Plugin, Result,
    context::Host,
    error::{parse, to_json},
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
    /// An untouched verdict accepts the object. After an error, the WasmPolicy's `failurePolicy` decides.
    fn evaluate(review: &Review<Self>, verdict: &mut Verdict) -> Result<()>;
}

/// A write that another plugin wants, or a request to the API server.
pub struct Review<P: Plugin> {
    context: Context<P>,
    objects: [Option<String>; 2],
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
        objects: [Option<String>; 2],
        attributes: &str,
    ) -> Result<Self> {
        Ok(Self {
            context: Context::new(host)?,
            objects,
            attributes: serde_json::from_str(attributes)?,
        })
    }

    /// The object, as a struct or a [`Value`]. `None` for a delete.
    pub fn object<K: DeserializeOwned>(&self) -> Result<Option<K>> {
        self.objects[0]
            .as_deref()
            .map(|json| parse(json, "InvalidObject", "the object"))
            .transpose()
    }

    /// The object as it is stored. `None` for a create.
    pub fn old_object<K: DeserializeOwned>(&self) -> Result<Option<K>> {
        self.objects[1]
            .as_deref()
            .map(|json| parse(json, "InvalidObject", "the old object"))
            .transpose()
    }

    /// CREATE, UPDATE, DELETE or CONNECT.
    pub fn operation(&self) -> &str {
        self.attributes["operation"].as_str().unwrap_or_default()
    }

    /// The object's kind.
    pub fn kind(&self) -> &str {
        self.attributes["kind"]["kind"].as_str().unwrap_or_default()
    }

    /// All fields of the Kubernetes AdmissionRequest but the two objects, such as `userInfo`.
    pub fn attributes(&self) -> &Value {
        &self.attributes
    }
}

/// What a policy makes of an object. The methods that take `&self` read it back, for tests.
#[derive(Debug)]
pub struct Verdict {
    denials: Vec<Denial>,
    warnings: Vec<String>,
    pub(crate) replacement: Option<String>,
}

/// One violation.
#[derive(Debug, PartialEq)]
pub struct Denial {
    field: String,
    message: String,
}

impl Denial {
    /// The path of the field, or empty.
    pub fn field(&self) -> &str {
        &self.field
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl Verdict {
    pub(crate) fn new() -> Self {
        Self {
            denials: Vec::new(),
            warnings: Vec::new(),
            replacement: None,
        }
    }

    /// Call once for each violation. `field` is a path such as `spec.containers[0].image`, or empty.
    pub fn deny(&mut self, field: impl Into<String>, message: impl Into<String>) {
        self.denials.push(Denial {
            field: field.into(),
            message: message.into(),
        });
    }

    /// Shown to whoever made the request.
    pub fn warn(&mut self, message: impl Into<String>) {
        self.warnings.push(message.into());
    }

    /// Store this in place of the object. Needs `mutating: true`. Edit a [`Value`], since a struct
    /// drops the fields that it does not know.
    pub fn replace(&mut self, object: impl Serialize) {
        self.replacement = Some(to_json(&object));
    }

    /// Empty if the object is accepted.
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
