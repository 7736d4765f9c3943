//! The host is ready while all of its parts say that they are, each through its own [`ReadinessGate`].

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

/// Holds the reasons why each gate is not ready. A gate's key is the reason that it was created with.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<BTreeMap<&'static str, Vec<String>>>>);

/// One part's say in whether the host is ready.
pub struct ReadinessGate {
    readiness: Readiness,
    reason: &'static str,
}

impl Readiness {
    /// A gate that is not ready yet. `reason` is what /readyz says while that is so.
    pub fn gate(&self, reason: &'static str) -> ReadinessGate {
        let mut gate = ReadinessGate {
            readiness: self.clone(),
            reason,
        };
        gate.set_ready(false);
        gate
    }

    pub fn reasons(&self) -> Vec<String> {
        self.0.lock().values().flatten().cloned().collect()
    }
}

impl ReadinessGate {
    pub fn set_ready(&mut self, is_ready: bool) {
        self.set_reasons(Vec::from_iter((!is_ready).then(|| self.reason.into())));
    }

    /// The gate is ready if there are none.
    pub fn set_reasons(&mut self, reasons: Vec<String>) {
        self.readiness.0.lock().insert(self.reason, reasons);
    }
}
