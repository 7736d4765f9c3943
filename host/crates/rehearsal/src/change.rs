//! What a candidate revision would do to one object.

use oarlock_core::{
    children::Plan,
    model::{Object, ObjectKey, marks::unmarked, pods},
};
use serde::Serialize;
use serde_json::Value;

use crate::field::{Field, Removals};

/// What would happen to one object. The variants are ordered with the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    /// Someone else's object has its name, so nothing is written.
    Block,
    Delete,
    Recreate,
    /// It stops being retained, so it will be deleted with its parent or when an answer omits it.
    Unretain,
    /// It exists, and becomes the parent's.
    Adopt,
    Create,
    /// A `once` Job or Pod that has succeeded makes way for its next run. That counts as a create.
    RunAgain,
    /// It is created, and deleted again before the parent has settled, as a chart's hook may be.
    CreateBriefly,
    Update,
    /// It is someone else's, and some of its fields are set or released.
    Patch,
    /// It is changed, and changed back before the parent has settled, as a workload that stops for a migration is.
    UpdateBriefly,
    /// The parent's labels, annotations or finalizers change.
    Edit,
    /// The parent's status changes, or a decorator's conditions in it.
    Status,
    /// Only the host's own marks change.
    Mark,
}

impl Verb {
    /// Whether it counts against `maxDeletes`.
    pub fn is_loss(self) -> bool {
        matches!(self, Self::Delete | Self::Recreate | Self::Unretain)
    }

    pub fn is_create(self) -> bool {
        matches!(self, Self::Create | Self::RunAgain | Self::CreateBriefly)
    }
}

/// When a change would be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum When {
    /// As the rollout reaches the parent.
    Rollout,
    /// Once something has happened that a rehearsal cannot bring about, such as a child that the plugin itself calls
    /// unready becoming ready.
    Waiting,
    /// The first answer leaves the child out, and a later one wants it again. It is deleted if the other children become
    /// ready in between.
    Maybe,
    /// When the plugin has asked to be called again.
    Requeue,
}

/// What a candidate revision would do to one object.
pub struct Change {
    pub verb: Verb,
    pub when: When,
    /// The round of its first write.
    pub round: usize,
    pub key: ObjectKey,
    /// The object as it is in the cluster.
    pub live: Option<Object>,
    pub fields: Vec<Field>,
    /// Only a dry run can show which fields really change. That is so if no manifest of the current revision says what
    /// the child holds, or if all the new values are blanks that the API server may drop.
    pub is_estimate: bool,
    /// Its delete waits for a person, or for the approval of this rollout.
    pub is_held: bool,
    /// It replaces Pods that are running.
    pub restarts: bool,
    /// It leaves a workload with no Pods.
    pub stops: bool,
    /// Kubernetes makes it, because of a change to another object. The object may exist though `live` is `None`.
    pub is_indirect: bool,
    /// It replaces Pods or starts new ones.
    pub starts_pods: bool,
    /// A plan that makes this change alone, and at once. `None` if there is nothing for the API server to judge.
    pub plan: Option<Box<Plan>>,
    /// For an external: the method and the path of each request.
    pub requests: Vec<String>,
    /// For [`Verb::Patch`]: the object as it would be.
    pub patched: Option<Value>,
}

impl Change {
    pub fn new(verb: Verb, when: When, key: &ObjectKey, live: Option<&Object>) -> Self {
        Self {
            verb,
            when,
            round: 0,
            key: key.clone(),
            live: live.cloned(),
            fields: Vec::new(),
            is_estimate: false,
            is_held: false,
            restarts: false,
            stops: false,
            is_indirect: false,
            starts_pods: false,
            plan: None,
            requests: Vec::new(),
            patched: None,
        }
    }

    /// Works the fields out afresh from the whole object as a dry run has left it.
    pub fn take_result(&mut self, after: &Value) {
        let Some(live) = &self.live else { return };
        let [before, mut after] = [&live.value(), after].map(unmarked);
        // The API server leaves an empty list out, and the diff should name each finalizer that goes.
        if !live.finalizers.is_empty() && after["metadata"]["finalizers"].is_null() {
            after["metadata"]["finalizers"] = serde_json::json!([]);
        }
        self.fields = Field::all_between(&before, &after, Removals::Shown);
        self.restarts = pods::are_replaced(&self.key.kind, &before, &after)
            || pods::is_resumed(&before, &after);
    }
}
