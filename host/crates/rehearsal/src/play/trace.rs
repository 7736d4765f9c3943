//! The record of all that one run of a play has written to one object.

use oarlock_core::{
    children::Step,
    model::{HttpRequest, Object, marks::Marks},
};
use serde_json::Value;

use crate::When;

/// All that was written to one object in one run.
#[derive(Default)]
pub struct Trace {
    /// The object in the cluster. It differs from `before` if an earlier run has changed it.
    pub live: Option<Object>,
    /// The object when the run began.
    pub before: Option<Object>,
    /// The object after each round that has written it and not deleted it.
    pub versions: Vec<Object>,
    /// The object when the run ended, or `None` if it is gone.
    pub after: Option<Object>,
    /// The round in which it was first written.
    pub first_round: usize,
    pub was_deleted: bool,
    /// The steps that have written it, in order.
    pub steps: Vec<Step>,
    /// Its delete would wait for `oarlock prune`, or for the approval of the rollout.
    pub is_held: bool,
    /// It is written only once something happens that a play cannot bring about.
    pub waits: bool,
    /// Its marks are written before that wait.
    pub is_marked_first: bool,
    /// For the record of an external: the requests that were taken for sent, in order.
    pub requests: Vec<HttpRequest>,
    /// The JSON that the plugin has read at the path of the last of those.
    pub last_read: Option<Value>,
    /// For an object that is patched: the merge patches, in order.
    pub patches: Vec<Value>,
}

impl Trace {
    /// When the writes would be made, if the run is played for the time `of_run`.
    pub fn when(&self, of_run: When) -> When {
        match of_run {
            When::Rollout if self.waits => When::Waiting,
            when => when,
        }
    }

    /// Like [`Self::when`], for the write of its marks.
    pub fn when_marked(&self, of_run: When) -> When {
        if self.is_marked_first {
            of_run
        } else {
            self.when(of_run)
        }
    }

    /// The steps that have applied a manifest, or have deleted the child to make way for one.
    pub fn writes(&self) -> impl DoubleEndedIterator<Item = &Step> {
        self.steps.iter().filter(|step| step.write.is_some())
    }

    /// The marks that the steps have given the child, which cover its content and its options.
    pub fn marks(&self) -> Vec<&Marks> {
        let mut marks: Vec<_> = self.steps.iter().map(|step| &step.marks).collect();
        marks.dedup();
        marks
    }

    /// Whether the run began with the object that is in the cluster, and not with one that the play has created.
    pub fn begins_with_live(&self) -> bool {
        let both = self.live.as_ref().zip(self.before.as_ref());
        both.is_some_and(|(live, before)| live.uid == before.uid)
    }
}
