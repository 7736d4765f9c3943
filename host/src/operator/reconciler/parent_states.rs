//! What is remembered of each parent between its reconciles.

use std::collections::{HashMap, HashSet};

use oarlock_core::{
    children::workloads::Workloads,
    migration::children::UnmarkedChildren,
    model::{ObjectKey, quick_hash},
    pacing::Pacing,
    rollout::ParentProgress,
};
use oarlock_engine::Memo;
use oarlock_executor::LastSent;
use parking_lot::Mutex;

use super::reconcile::Pass;

/// What one reconcile of a parent leaves for the next. It is kept in memory only.
#[derive(Clone, Default)]
pub struct ParentState {
    pub uid: Box<str>,
    pub generation: Option<i64>,
    pub progress: Option<ParentProgress>,
    pub pacing: Pacing,
    /// A hash of the last events, so that they are not repeated.
    pub recorded_events: Option<u64>,
    pub last_sent: LastSent,
    pub unmarked: UnmarkedChildren,
    /// The plugin's last answer, for reuse.
    pub memo: Option<Memo>,
    pub workloads: Workloads,
    pub pass: Option<Box<Pass>>,
}

/// The [`ParentState`] of each of a controller's parents.
#[derive(Default)]
pub struct ParentStates(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    states: HashMap<ObjectKey, Box<ParentState>>,
    /// The parents of the first list that have not been reconciled yet. `None` until that list has
    /// ended.
    awaited: Option<HashSet<ObjectKey>>,
}

impl ParentStates {
    pub fn count(&self) -> usize {
        self.0.lock().states.len()
    }

    /// The progress of every parent. Returns `None` until every parent of the first list has been
    /// reconciled.
    pub fn all_progress(&self) -> Option<Vec<ParentProgress>> {
        let mut inner = self.0.lock();
        let awaited = inner.awaited.as_mut()?;
        if !awaited.is_empty() {
            return None;
        }
        awaited.shrink_to_fit();

        let states = inner.states.values();
        Some(states.filter_map(|state| state.progress.clone()).collect())
    }

    /// The plugin's last answer for this parent, if that is kept.
    pub fn memo_of(&self, key: &ObjectKey) -> Option<Memo> {
        self.0.lock().states.get(key)?.memo.clone()
    }

    pub(super) fn keys(&self) -> Vec<ObjectKey> {
        self.0.lock().states.keys().cloned().collect()
    }

    pub(super) fn get(&self, key: &ObjectKey) -> ParentState {
        let inner = self.0.lock();
        let state = inner.states.get(key);
        state.map(|it| ParentState::clone(it)).unwrap_or_default()
    }

    /// Stores a parent's state, or forgets the parent if `state` is `None`. Returns whether that
    /// changes anything that the controller task counts or waits for.
    pub(super) fn set(&self, key: &ObjectKey, state: Option<ParentState>) -> bool {
        // The parts of a parent's progress that the controller's task must hear of when they change.
        let summary = |state: &ParentState| {
            let progress = state.progress.as_ref()?;
            let obstacle = progress.obstacle.as_ref();
            let obstacle = obstacle.map(|it| (it.stalled, quick_hash(&it.reason)));
            Some((
                progress.revision.clone(),
                progress.met.clone(),
                progress.pin.clone(),
                progress.version.clone(),
                progress.edited,
                progress.stays_on.clone(),
                quick_hash(&progress.new_pods),
                obstacle,
            ))
        };

        let after = state.as_ref().and_then(summary);
        let mut inner = self.0.lock();
        let before = match state {
            Some(state) => inner.states.insert(key.clone(), state.into()),
            None => inner.states.remove(key),
        };

        let was_last_awaited = inner
            .awaited
            .as_mut()
            .is_some_and(|awaited| awaited.remove(key) && awaited.is_empty());
        was_last_awaited || before.as_deref().and_then(summary) != after
    }

    pub(super) fn knows_first_list(&self) -> bool {
        self.0.lock().awaited.is_some()
    }

    /// Takes note of the parents of the first list, and returns those that have no state yet.
    pub(super) fn await_first_list(
        &self,
        listed: impl Iterator<Item = ObjectKey>,
    ) -> Vec<ObjectKey> {
        let mut inner = self.0.lock();
        let awaited: Vec<_> = listed
            .filter(|key| !inner.states.contains_key(key))
            .collect();
        inner.awaited = Some(awaited.iter().cloned().collect());
        awaited
    }
}
