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
    /// Notices a new parent of the same name, or a new spec.
    pub(super) fn notice_edit(&mut self, parent: &Object, status: &Value) {
        if self.state.uid != parent.uid {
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
