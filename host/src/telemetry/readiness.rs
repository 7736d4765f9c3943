//! The host is ready while none of its parts holds a [`Pending`].

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<Vec<Weak<str>>>>);

pub struct Pending(#[allow(dead_code, reason = "dropping it is the signal")] Arc<str>);

impl Readiness {
    pub fn pending(&self, why: &str) -> Pending {
        let why = Arc::from(why);
        self.0.lock().push(Arc::downgrade(&why));
        Pending(why)
    }

    pub fn reasons(&self) -> Vec<Arc<str>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
