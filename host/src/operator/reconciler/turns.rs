//! Limits how many of a controller's parents send requests to an endpoint at once. A parent that must wait for its turn
//! takes no worker and keeps no plan meanwhile.

use std::{collections::HashMap, sync::Arc};

use oarlock_core::{children::Plan, model::record};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const TURNS: usize = 32;

/// The right to send a plan's requests.
pub struct Turn {
    systems: Systems,
    _permit: OwnedSemaphorePermit,
}

/// The outside systems to which a plan sends requests. Each combination has its own turns, so that a slow system holds
/// up no parent that does not use it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Systems(Vec<String>);

impl Systems {
    /// `None` if the plan sends no request.
    pub fn of(plan: &Plan) -> Option<Self> {
        let mut systems = Vec::from_iter(
            plan.due_externals()
                .map(|it| record::prefix_of(it).to_owned()),
        );
        systems.sort();
        systems.dedup();
        (!systems.is_empty()).then_some(Self(systems))
    }
}

impl Turn {
    pub fn is_for(&self, systems: &Systems) -> bool {
        self.systems == *systems
    }
}

#[derive(Default)]
pub struct Turns(Mutex<HashMap<Systems, Arc<Semaphore>>>);

impl Turns {
    fn semaphore(&self, systems: &Systems) -> Arc<Semaphore> {
        let mut all = self.0.lock();
        all.entry(systems.clone())
            .or_insert_with(|| Semaphore::new(TURNS).into())
            .clone()
    }

    pub fn try_take(&self, systems: &Systems) -> Option<Turn> {
        Some(Turn {
            _permit: self.semaphore(systems).try_acquire_owned().ok()?,
            systems: systems.clone(),
        })
    }

    /// Waits for a turn. They are given in the order in which they were asked for.
    pub fn take(&self, systems: Systems) -> impl Future<Output = Option<Turn>> + use<> {
        let semaphore = self.semaphore(&systems);
        async move {
            Some(Turn {
                _permit: semaphore.acquire_owned().await.ok()?,
                systems,
            })
        }
    }
}
