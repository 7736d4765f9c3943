//! Tries the logins of a controller's endpoints in the background. No new revision is served until they have worked.

use std::sync::Arc;

use oarlock_core::{
    api::Endpoint,
    model::{Problem, reason},
    timers::timers,
};
use oarlock_endpoints::Endpoints;
use tokio::sync::Notify;

use crate::operator::{backoff::backoff, job::Job};

/// Its subject is the endpoints that it tries.
pub struct LoginTrial(Job<Vec<Endpoint>, Result<(), Problem>>);

impl LoginTrial {
    /// Starts a trial, unless `last` is one of the same endpoints. It is repeated until it succeeds.
    pub fn of(
        last: Option<Self>,
        granted: &[Endpoint],
        clients: &Endpoints,
        wake: &Arc<Notify>,
    ) -> Option<Self> {
        let in_use = Vec::from_iter(granted.iter().filter(|it| !it.paths.is_empty()).cloned());
        if in_use.is_empty() {
            return None;
        }
        if let Some(last) = last.filter(|it| it.0.subject == in_use) {
            return Some(last);
        }
        let names = Vec::from_iter(in_use.iter().map(|it| it.name.clone()));
        let clients = clients.clone();
        Some(Self(Job::start(in_use, wake, move |latest| {
            let (names, clients) = (names.clone(), clients.clone());
            async move {
                for failures in 0.. {
                    let trials = names.iter().filter_map(|it| clients.client(it));
                    let result =
                        futures::future::try_join_all(trials.map(|it| it.try_login())).await;
                    latest.set(result.clone().map(drop));
                    if result.is_ok() {
                        return;
                    }
                    let longest = timers().login;
                    tokio::time::sleep(backoff(failures, longest / 30, longest)).await;
                }
            }
        })))
    }

    /// Why the endpoints are not known to work. It is stalled whatever the cause, so that `load` ends and says it.
    pub fn obstacle(&self) -> Option<Problem> {
        match self.0.result() {
            None => Some(Problem::waiting(
                reason::LOADING,
                "the logins of its endpoints are being tried",
            )),
            Some(result) => result.err().map(|it| Problem {
                stalled: true,
                ..it
            }),
        }
    }
}
