//! The host is ready while all of its parts say that they are, each through its own [`Gate`].

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;

/// Holds the reason of each gate that is not ready.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<BTreeSet<&'static str>>>);

pub struct Gate {
    readiness: Readiness,
    reason: &'static str,
}

impl Readiness {
    /// A gate that is not ready yet. `reason` is what /readyz says while that is so.
    pub fn gate(&self, reason: &'static str) -> Gate {
        let mut gate = Gate {
            readiness: self.clone(),
            reason,
        };
        gate.set_ready(false);
        gate
    }

    pub fn reasons(&self) -> Vec<&'static str> {
        self.0.lock().iter().copied().collect()
    }
}

impl Gate {
    pub fn set_ready(&mut self, is_ready: bool) {
        let mut reasons = self.readiness.0.lock();
        if is_ready {
            reasons.remove(self.reason);
        } else {
            reasons.insert(self.reason);
        }
    }
}
