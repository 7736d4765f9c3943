//! A reconciler's answer. It is plain data until the call returns.

use std::{collections::BTreeMap, marker::PhantomData, time::Duration};

use serde::Serialize;
use serde_json::Value;

use crate::{Observed, Writes, context::Target, error::to_json};

/// The desired state. The methods that take `&self` read it back, for tests.
pub struct Response<P> {
    pub(crate) children: Vec<Child>,
    pub(crate) deletes: Vec<Target>,
    pub(crate) status: Option<String>,
    pub(crate) conditions: Vec<(String, Option<bool>, Remark)>,
    /// With whether each is a warning.
    pub(crate) events: Vec<(bool, Remark)>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) delete_parent: bool,
    pub(crate) requeue_after: Option<Duration>,
    plugin: PhantomData<P>,
}

/// A reason and a message.
pub(crate) type Remark = (String, String);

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

    /// This child should exist: a struct of a declared kind, or a `json!` value. Without a namespace
    /// it goes into the parent's.
    pub fn add<K: Serialize>(&mut self, child: K) -> &mut Child
    where
        P: Writes<K>,
    {
        self.push(Body::Manifest(to_json(&child)))
    }

    /// Leave this child as it is.
    pub fn keep<K>(&mut self, child: &Observed<'_, K>) -> &mut Child {
        self.push(Body::Keep(child.sighting.target.clone()))
    }

    fn push(&mut self, body: Body) -> &mut Child {
        let id = ChildId(self.children.len());
        self.children.push(Child {
            id,
            body,
            recreate: false,
            create_only: false,
            retain: false,
            once: false,
            ready: None,
            after: Vec::new(),
            update_after: Vec::new(),
        });
        &mut self.children[id.0]
    }

    /// Delete this child now, even if it is retained, and whatever else is waiting or failing.
    pub fn delete<K>(&mut self, child: &Observed<'_, K>) {
        self.deletes.push(child.sighting.target.clone());
    }

    /// The parent's status, to which the host adds `conditions` and `observedGeneration`. If this is
    /// never called, the status stays as it is.
    pub fn set_status(&mut self, status: impl Serialize) {
        self.status = Some(to_json(&status));
    }

    /// `met` is true, false, or `None` for unknown, and `reason` is one CamelCase word. Setting `Ready`
    /// replaces the host's judgement. A condition that a later answer does not set is dropped.
    pub fn set_condition(
        &mut self,
        name: &str,
        met: impl Into<Option<bool>>,
        reason: &str,
        message: impl Into<String>,
    ) {
        self.conditions
            .push((name.into(), met.into(), (reason.into(), message.into())));
    }

    /// Records an event on the parent. The host does not repeat those of the last answer.
    pub fn event(&mut self, reason: &str, message: impl Into<String>) {
        self.events.push((false, (reason.into(), message.into())));
    }

    /// Like [`event`](Self::event), as a warning.
    pub fn warn(&mut self, reason: &str, message: impl Into<String>) {
        self.events.push((true, (reason.into(), message.into())));
    }

    /// Needs `allow_labels`. The label stays until someone else removes it.
    pub fn set_parent_label(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.labels.insert(key.into(), value.into());
    }

    /// Needs `allow_annotations`, and stays likewise.
    pub fn set_parent_annotation(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.annotations.insert(key.into(), value.into());
    }

    /// Needs `allow_delete`. The rest of this answer changes no child.
    pub fn delete_parent(&mut self) {
        self.delete_parent = true;
    }

    /// Call again after this long even if nothing changes. The shortest of several holds.
    pub fn requeue_after(&mut self, delay: Duration) {
        self.requeue_after = Some(
            self.requeue_after
                .map_or(delay, |earlier| earlier.min(delay)),
        );
    }

    /// The children that were added or kept, in that order.
    pub fn children(&self) -> &[Child] {
        &self.children
    }

    /// The added or kept child of this kind and name.
    pub fn child(&self, kind: &str, name: &str) -> Option<&Child> {
        self.children.iter().find(|child| match &child.body {
            Body::Keep(target) => target.kind == kind && target.name == name,
            Body::Manifest(_) => Some(child.manifest())
                .is_some_and(|it| it["kind"] == kind && it["metadata"]["name"] == name),
        })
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
            .rfind(|(known, ..)| known == name)
            .map(|(_, met, (reason, _))| (*met, &**reason))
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

#[derive(Debug)]
pub(crate) enum Body {
    Manifest(String),
    Keep(Target),
}

/// Names a child within one response, to order others after it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChildId(pub(crate) usize);

/// A child that should exist. By default it is created at once and changed in place.
#[derive(Debug)]
pub struct Child {
    id: ChildId,
    pub(crate) body: Body,
    pub(crate) recreate: bool,
    pub(crate) create_only: bool,
    pub(crate) retain: bool,
    pub(crate) once: bool,
    pub(crate) ready: Option<bool>,
    pub(crate) after: Vec<ChildId>,
    pub(crate) update_after: Vec<ChildId>,
}

impl Child {
    /// For [`after`](Self::after) and [`update_after`](Self::update_after).
    pub fn id(&self) -> ChildId {
        self.id
    }

    /// Neither create nor change it until `other` is up to date and ready.
    pub fn after(&mut self, other: ChildId) -> &mut Self {
        self.after.push(other);
        self
    }

    /// Like `after`, but a missing child is still created. A chain of these is a rolling update.
    pub fn update_after(&mut self, other: ChildId) -> &mut Self {
        self.update_after.push(other);
        self
    }

    /// When more than its labels and annotations change, delete it and create it again, as Jobs and
    /// Pods need.
    pub fn recreate(&mut self) -> &mut Self {
        self.recreate = true;
        self
    }

    /// Create it and never change it, as generated passwords need.
    pub fn create_only(&mut self) -> &mut Self {
        self.create_only = true;
        self
    }

    /// Let it outlive its parent and its absence from later answers.
    pub fn retain(&mut self) -> &mut Self {
        self.retain = true;
        self
    }

    /// When it has succeeded, its absence is no drift: it is created again only for new content, as a Job
    /// with `ttlSecondsAfterFinished` needs.
    pub fn once(&mut self) -> &mut Self {
        self.once = true;
        self
    }

    /// Replace the host's judgement of whether it is ready, once it exists and is up to date.
    pub fn set_ready(&mut self, ready: bool) -> &mut Self {
        self.ready = Some(ready);
        self
    }

    /// What was added, or null for a kept child.
    pub fn manifest(&self) -> Value {
        match &self.body {
            Body::Manifest(json) => serde_json::from_str(json).unwrap_or_default(),
            Body::Keep(_) => Value::Null,
        }
    }

    /// Whether it is ordered directly after `other`, in either way.
    pub fn follows(&self, other: &Self) -> bool {
        self.after.contains(&other.id) || self.update_after.contains(&other.id)
    }
}
