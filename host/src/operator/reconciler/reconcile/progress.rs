//! Keeps the record of a parent by which a rollout judges it.

use oarlock_core::{
    model::{Object, Problem, UidHash, reason},
    rollout::ParentProgress,
};
use oarlock_engine::Revision;
use oarlock_kube::clock;
use serde_json::Value;

use super::Reconcile;
use crate::operator::reconciler::parent_states::ParentState;

impl Reconcile<'_> {
    /// Starts a fresh state for a parent whose UID is new to this host, or records that a known parent's spec has
    /// changed.
    pub(super) fn notice_edit(&mut self, parent: &Object, status: &Value) {
        if self.state.uid != parent.uid {
            // Estimate when the spec last changed. For a decorator, that is the parent's creation. Otherwise the edit
            // counts as made now if the status has yet to observe the spec.
            let edited = match self.config.fleet.grant.decorates() {
                true => parent.value()["metadata"]["creationTimestamp"]
                    .as_str()
                    .and_then(|time| time.parse().ok()),
                false => {
                    (status["observedGeneration"].as_i64() != parent.generation).then(clock::now)
                }
            };
            let obstacle = Some(Problem::waiting(reason::PROGRESSING, ""));
            let progress = ParentProgress {
                // A rollout must wait for this parent even if this reconcile ends early.
                revision: self
                    .config
                    .revision_for(parent)
                    .map(|revision| revision.id.clone()),
                obstacle,
                edited,
                ..ParentProgress::new(self.key.clone(), UidHash::of(&parent.uid))
            };
            self.state = ParentState {
                uid: parent.uid.clone(),
                generation: parent.generation,
                progress: Some(progress),
                ..ParentState::default()
            };
        } else if self.state.generation != parent.generation {
            self.state.generation = parent.generation;
            self.state.pacing.note_edit();
            if let Some(progress) = &mut self.state.progress {
                progress.edited = Some(clock::now());
            }
        }
    }

    /// Records that the parent has met `revision`: the revision has made a plan for it in which no delete was held.
    pub(super) fn note_met(&mut self, revision: &Revision) {
        if let Some(progress) = &mut self.state.progress {
            progress.met = Some(revision.id.clone());
        }
    }

    pub(super) fn set_progress(&mut self, revision: Option<&Revision>, obstacle: Option<Problem>) {
        if let Some(progress) = &mut self.state.progress {
            let revision = revision.map(|revision| revision.id.clone());
            if progress.revision != revision {
                progress.new_pods = Default::default();
                progress.awaited_since = None;
            }
            progress.revision = revision;
            progress.obstacle = obstacle;
        }
    }
}
