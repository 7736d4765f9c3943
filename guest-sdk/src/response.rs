//! The output of a reconciler. It is plain data, and nothing reaches the host until the plugin's
//! function has returned.

use std::{collections::BTreeMap, marker::PhantomData, time::Duration};

use serde::Serialize;
use serde_json::Value;

use crate::{
    child::{Body, Child, ChildId},
    context::non_empty,
    declare::{Known, Patches, Writes},
    error::to_json,
    host::Target,
    http::HttpRequest,
    request::Observed,
};

/// The desired state of a parent and its children. The methods that take `&self` let tests inspect
/// it.
pub struct Response<P> {
    pub(crate) children: Vec<Child>,
    pub(crate) deletes: Vec<Target>,
    /// Each is an endpoint and an external's name.
    pub(crate) external_deletes: Vec<(String, String)>,
    pub(crate) incomplete: Option<String>,
    pub(crate) status: Option<String>,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) events: Vec<Event>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) delete_parent: bool,
    pub(crate) requeue_after: Option<Duration>,
    plugin: PhantomData<P>,
}

/// A condition to set in the parent's status.
// Only `exports.rs` reads every field, and it is not part of a native build.
#[cfg_attr(not(target_family = "wasm"), allow(dead_code))]
pub(crate) struct Condition {
    pub name: String,
    /// `None` stands for the status Unknown.
    pub met: Option<bool>,
    pub reason: String,
    pub message: String,
}

/// A Kubernetes Event to record on the parent.
#[cfg_attr(not(target_family = "wasm"), allow(dead_code))]
pub(crate) struct Event {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

impl<P> std::fmt::Debug for Response<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Response")
            .field("children", &self.children)
            .field("status", &self.status)
            .finish_non_exhaustive()
    }
}

impl<P> Response<P> {
    pub(crate) fn new() -> Self {
        Self {
            children: Vec::new(),
            deletes: Vec::new(),
            external_deletes: Vec::new(),
            incomplete: None,
            status: None,
            conditions: Vec::new(),
            events: Vec::new(),
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            delete_parent: false,
            requeue_after: None,
            plugin: PhantomData,
        }
    }

    /// Declares that this child should exist. It is a struct of a declared kind, or a `json!`
    /// value. A child without a namespace goes into the parent's.
    pub fn add<K: Serialize>(&mut self, child: K) -> &mut Child
    where
        P: Writes<K>,
    {
        self.push(Body::Manifest(to_json(&child)))
    }

    /// Leaves an existing child as it is, neither changed nor deleted.
    pub fn keep<K>(&mut self, child: &Observed<'_, K>) -> &mut Child {
        self.push(Body::Keep(child.state.target.clone()))
    }

    /// Declares that something outside the cluster should exist. `write` is the request that makes
    /// it as it should be, or `None` if it is so already. After a write the host reads afresh and
    /// calls the plugin again. It sends `delete` when the external is pruned, or the parent goes.
    /// [`JsonExternal`](crate::JsonExternal) does all this for the usual API.
    pub fn add_external(
        &mut self,
        endpoint: &str,
        name: &str,
        write: Option<HttpRequest>,
        delete: Option<HttpRequest>,
    ) -> &mut Child {
        self.push(Body::External {
            endpoint: endpoint.into(),
            name: name.into(),
            write,
            delete,
        })
    }

    /// Like [`delete`](Self::delete), for an external.
    pub fn delete_external(&mut self, endpoint: &str, name: &str) {
        self.external_deletes.push((endpoint.into(), name.into()));
    }

    /// Sets some fields of someone else's object in the parent's namespace. `fields` is a part of
    /// that object, in which null removes a field. When a later response leaves the patch out, the
    /// fields get their earlier values back.
    pub fn add_patch<K>(&mut self, name: &str, fields: impl Serialize) -> &mut Child
    where
        P: Patches<K>,
    {
        self.add_patch_in::<K>("", name, fields)
    }

    /// Like [`add_patch`](Self::add_patch), in another namespace.
    pub fn add_patch_in<K>(
        &mut self,
        namespace: &str,
        name: &str,
        fields: impl Serialize,
    ) -> &mut Child
    where
        P: Patches<K>,
    {
        let Known { api_version, kind } = <P as Patches<K>>::known();
        let target = Target {
            api_version,
            kind,
            namespace: non_empty(namespace).map(Into::into),
            name: name.into(),
        };
        self.push(Body::Patch(target, to_json(&fields)))
    }

    fn push(&mut self, body: Body) -> &mut Child {
        let id = ChildId(self.children.len());
        self.children.push(Child::new(id, body));
        &mut self.children[id.0]
    }

    /// Deletes this child at once, even if it is retained, and even if other children are waiting
    /// or failing.
    pub fn delete<K>(&mut self, child: &Observed<'_, K>) {
        self.deletes.push(child.state.target.clone());
    }

    /// Sets the parent's status, to which the host adds `conditions` and `observedGeneration`. If
    /// this is never called, the status stays as it is.
    pub fn set_status(&mut self, status: impl Serialize) {
        self.status = Some(to_json(&status));
    }

    /// Sets a condition on the parent. `met` is true, false, or `None` for unknown, and `reason` is
    /// one CamelCase word. Setting `Ready` overrides the one that the host computes. A condition is
    /// removed when a later response does not set it.
    pub fn set_condition(
        &mut self,
        name: &str,
        met: impl Into<Option<bool>>,
        reason: &str,
        message: impl Into<String>,
    ) {
        self.conditions.push(Condition {
            name: name.into(),
            met: met.into(),
            reason: reason.into(),
            message: message.into(),
        });
    }

    /// Records an event on the parent. The host skips events that the previous response also had.
    pub fn event(&mut self, reason: &str, message: impl Into<String>) {
        self.events.push(Event {
            is_warning: false,
            reason: reason.into(),
            message: message.into(),
        });
    }

    /// Like [`event`](Self::event), as a warning.
    pub fn warn(&mut self, reason: &str, message: impl Into<String>) {
        self.events.push(Event {
            is_warning: true,
            reason: reason.into(),
            message: message.into(),
        });
    }

    /// Sets a label on the parent, which needs `allow_labels` in `plugin!`. The label stays until
    /// someone else removes it.
    pub fn set_parent_label(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.labels.insert(key.into(), value.into());
    }

    /// Sets an annotation on the parent, which needs `allow_annotations` in `plugin!`. The
    /// annotation stays until someone else removes it.
    pub fn set_parent_annotation(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.annotations.insert(key.into(), value.into());
    }

    /// Says that this response lacks children that cannot be worked out yet. The host then prunes
    /// nothing, and the parent is not ready. `message` says what the plugin waits for.
    pub fn incomplete(&mut self, message: impl Into<String>) {
        self.incomplete = Some(message.into());
    }

    /// Deletes the parent, which needs `allow_delete` in `plugin!`. The rest of this response then
    /// changes no child.
    pub fn delete_parent(&mut self) {
        self.delete_parent = true;
    }

    /// Asks the host to call the plugin again after `delay`, even if nothing changes. If this is
    /// called several times, the shortest delay wins.
    pub fn requeue_after(&mut self, delay: Duration) {
        self.requeue_after = Some(
            self.requeue_after
                .map_or(delay, |earlier| earlier.min(delay)),
        );
    }

    /// The children, externals and patches that were added or kept, in the order of those calls.
    pub fn children(&self) -> &[Child] {
        &self.children
    }

    /// The added or kept child of this kind and name.
    pub fn child(&self, kind: &str, name: &str) -> Option<&Child> {
        self.children.iter().find(|child| match &child.body {
            Body::Keep(target) => target.kind == kind && target.name == name,
            Body::External { .. } | Body::Patch(..) => false,
            Body::Manifest(_) => {
                let manifest = child.manifest();
                manifest["kind"] == kind && manifest["metadata"]["name"] == name
            }
        })
    }

    /// The added external of this name.
    pub fn external(&self, name: &str) -> Option<&Child> {
        let is_it =
            |it: &&Child| matches!(&it.body, Body::External { name: own, .. } if own == name);
        self.children.iter().find(is_it)
    }

    /// The added patch of the object of this kind and name.
    pub fn patch(&self, kind: &str, name: &str) -> Option<&Child> {
        let is_it = |it: &&Child| matches!(&it.body, Body::Patch(own, _) if own.kind == kind && own.name == name);
        self.children.iter().find(is_it)
    }

    /// Whether [`delete_external`](Self::delete_external) was called for this name.
    pub fn deletes_external(&self, name: &str) -> bool {
        self.external_deletes.iter().any(|it| it.1 == name)
    }

    /// Whether [`delete`](Self::delete) was called for this child.
    pub fn deletes(&self, kind: &str, name: &str) -> bool {
        self.deletes
            .iter()
            .any(|target| target.kind == kind && target.name == name)
    }

    /// The status, or null if none was set.
    pub fn status(&self) -> Value {
        self.status
            .as_deref()
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default()
    }

    /// Whether the condition is met, and its reason.
    pub fn condition(&self, name: &str) -> Option<(Option<bool>, &str)> {
        self.conditions
            .iter()
            .rfind(|condition| condition.name == name)
            .map(|condition| (condition.met, condition.reason.as_str()))
    }

    /// Whether [`incomplete`](Self::incomplete) was called.
    pub fn is_incomplete(&self) -> bool {
        self.incomplete.is_some()
    }

    /// Whether [`delete_parent`](Self::delete_parent) was called.
    pub fn deletes_parent(&self) -> bool {
        self.delete_parent
    }

    /// What [`requeue_after`](Self::requeue_after) asked for.
    pub fn requeue(&self) -> Option<Duration> {
        self.requeue_after
    }
}
