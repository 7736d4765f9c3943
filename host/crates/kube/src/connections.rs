//! The pool of connections to the API server, which is replaced when they stop answering.
//!
//! A NAT or a load balancer can drop connections without telling either end. When one connection
//! has gone silent, the others usually have too, so the whole pool is replaced.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// One client and its connections, which are given up together.
pub(super) struct Pool {
    pub client: kube::Client,
    /// Cancelled once the pool's connections are known to be dead, so that requests stop waiting on
    /// them.
    pub dead: CancellationToken,
}

/// Holds the [`Pool`] that is in use, and the config from which its replacement is made.
pub(super) struct Connections {
    config: kube::Config,
    current: Mutex<Arc<Pool>>,
}

impl Connections {
    pub fn new(config: kube::Config) -> kube::Result<Self> {
        Ok(Self {
            current: Mutex::new(open(&config)?),
            config,
        })
    }

    pub fn pool(&self) -> Arc<Pool> {
        self.current.lock().clone()
    }

    /// Opens a new pool for later requests. Does nothing if `suspect` has been replaced already.
    pub fn replace(&self, suspect: &Arc<Pool>) {
        let mut current = self.current.lock();
        if !Arc::ptr_eq(&current, suspect) {
            return;
        }
        match open(&self.config) {
            Ok(pool) => *current = pool,
            Err(error) => {
                tracing::warn!("no new connections to the API server can be made: {error}")
            }
        }
    }
}

fn open(config: &kube::Config) -> kube::Result<Arc<Pool>> {
    Ok(Arc::new(Pool {
        client: config.clone().try_into()?,
        dead: CancellationToken::new(),
    }))
}
