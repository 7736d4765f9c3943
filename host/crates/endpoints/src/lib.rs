//! Everything that talks to an endpoint. No other crate sees a login.
//!
//! | file | job |
//! |---|---|
//! | `endpoints` | all of one controller's endpoints, as a decision reads them and as the executor writes them |
//! | `poller`, `replies` | fetch and poll the paths of one endpoint that parents depend on; keep their replies |
//! | `client` | sends one request, within the endpoint's rate and the limits on a reply |
//! | `login`, `oauth` | read an endpoint's Secrets, and make the header that carries its login |
//! | `scrub` | takes the login out of a reply that repeats it |
//! | `seal` | encrypts the parts of a record that may hold a secret |

mod client;
mod endpoints;
mod login;
mod oauth;
mod poller;
mod replies;
mod scrub;
mod seal;

use std::{sync::Arc, time::Duration};

pub use client::Client;
pub use endpoints::{Endpoints, Reader};
use oarlock_core::model::ObjectKey;
use oarlock_kube::{Api, Fence};
pub use seal::KEY_SECRET;

/// What the clients of one controller's endpoints have in common.
#[derive(Clone)]
pub struct Surroundings {
    /// The client with which Secrets are read.
    pub api: Api,
    /// The host's namespace, which has those Secrets.
    pub namespace: String,
    /// No write is sent unless it is open.
    pub fence: Fence,
    pub observer: Arc<dyn Observer>,
}

impl Surroundings {
    /// For a command, which only reads.
    pub fn read_only(api: &Api, namespace: &str) -> Self {
        struct Nobody;
        impl Observer for Nobody {}
        Self {
            api: api.clone(),
            namespace: namespace.into(),
            fence: Fence::default(),
            observer: Arc::new(Nobody),
        }
    }
}

/// Is told what happens at a controller's endpoints.
pub trait Observer: Send + Sync {
    /// Called after each request. The code is 0 if there was no reply.
    fn requested(&self, _endpoint: &str, _method: &str, _code: u16, _took: Duration) {}

    /// A reply that this parent depends on has changed, or all that it has waited for have arrived.
    fn wake(&self, _parent: &ObjectKey, _is_urgent: bool) {}
}
